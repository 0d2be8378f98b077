// The theme is the system's until the reader chooses one. Storage may be forbidden.
const page = document.documentElement;
try {
  if (localStorage.kinbenchTheme) page.dataset.theme = localStorage.kinbenchTheme;
} catch {}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  page.dataset.theme = (page.dataset.theme ?? system) === "dark" ? "light" : "dark";
  try {
    localStorage.kinbenchTheme = page.dataset.theme;
  } catch {}
}
