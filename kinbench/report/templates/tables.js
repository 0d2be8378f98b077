// The filter and each table's order are kept in the URL, so a view can be shared as a link.
const state = new URLSearchParams(location.search);

function remember(key, value) {
  if (value) state.set(key, value);
  else state.delete(key);
  const url = new URL(location);
  url.search = state;
  history.replaceState(null, "", url);
}

function sort(header, ascending) {
  const table = header.closest("table");
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  header.ariaSort = ascending ? "ascending" : "descending";
  const text = (row) => row.cells[header.cellIndex].firstChild?.textContent ?? "";
  const isName = header.classList.contains("name");
  const number = (cell) => parseFloat(cell.replaceAll(",", ""));
  const order = (a, b) => (!isName && number(a) - number(b)) || a.localeCompare(b, "en", { numeric: true });
  const rows = [...table.tBodies[0].rows].sort(
    (a, b) => (text(a) === "–") - (text(b) === "–") || (ascending ? 1 : -1) * order(text(a), text(b)));
  table.tBodies[0].append(...rows);
}

for (const header of document.querySelectorAll("table[id] th[data-column]")) {
  const key = `sort-${header.closest("table").id}`, column = header.dataset.column;
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  button.addEventListener("click", () => {
    const ascending = header.ariaSort ? header.ariaSort === "descending" : header.classList.contains("label");
    sort(header, ascending);
    remember(key, ascending ? column : `-${column}`);
  });
  if ([column, `-${column}`].includes(state.get(key))) sort(header, state.get(key) === column);
}

const filter = document.getElementById("filter");
function applyFilter() {
  const wanted = filter.value.toLowerCase().split(",").map((word) => word.trim()).filter(Boolean);
  for (const row of document.querySelectorAll("tbody tr")) {
    const name = row.querySelector(".name").firstChild?.textContent.toLowerCase() ?? "";
    row.hidden = wanted.length > 0 && !wanted.some((word) => name.includes(word));
  }
}
if (filter) {
  filter.value = state.get("filter") ?? "";
  applyFilter();
  filter.addEventListener("input", () => {
    applyFilter();
    remember("filter", filter.value);
  });
}
