import base64
import csv
import html
import io
import json
import re
import shlex
import shutil
from itertools import combinations
from pathlib import Path

import pytest

import kinbench
from boards import AWKWARD, made_up_run, rates_by_hand
from kinbench import KinbenchError
from kinbench.leaderboard.answers import answers
from kinbench.leaderboard.entry import Entry, entry_folders
from kinbench.leaderboard.ranking import rankings_of
from kinbench.leaderboard.site_folder import MANIFEST

STORED = Path(__file__).with_name("stored")


@pytest.fixture(scope="module")
def site(made_up_board, tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    return kinbench.leaderboard(made_up_board, format="html", out=out).parent


def text_of(page):
    body = page.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())


def ranking_of(board):
    [ranking] = rankings_of(map(Entry.read, entry_folders(board)))
    return ranking


def test_the_first_page_says_who_leads_and_who_is_wronged(site, made_up):
    text = text_of(site / "index.html")
    accuracy = sum(50 * run.views.controlled.accuracy.value for run in made_up["strong"])
    assert f"strong is the most accurate of the 9 methods. It is right on {accuracy:.1f}%" in text
    assert "For unfair, errors differ between races by more than chance." in text
    assert "With unfair, African pairs have the highest rate of false matches" in text
    fmr, _ = rates_by_hand(made_up["unfair"][0])
    assert f"to {fmr['African']:.1f}% (African)" in text
    assert "Not judged, for too few families: Indian." in text
    for condition in ("Synthetic: The faces are drawn", "Backbone random:tiny:", "Quick budget:"):
        assert condition in text


def test_a_lead_is_real_only_where_compare_says_so(made_up, demo_runs, tmp_path):
    rival = made_up_run(demo_runs["cosine"], tmp_path / "rival", "rival", 2.9)
    runs = [rival, *made_up["strong"], *made_up["unfair"], *made_up["weak"]]
    for run in runs:
        kinbench.submit(run, tmp_path / "board")
    ranking = ranking_of(tmp_path / "board")
    winners = {
        frozenset([two.first, two.second]): two.views["controlled"].verdict
        for two in kinbench.compare(runs).pairs
    }
    assert {"tie", "strong"} <= set(winners.values())
    for better, worse in combinations(ranking.rows, 2):
        winner = better.name if worse.name in better.ahead_of else "tie"
        assert winner == winners[frozenset([better.name, worse.name])]
    answer = "".join(answers(ranking)["Is the lead real?"])
    assert re.match("That is not shown.* cannot tell (strong from rival|rival from strong)", answer)
    for folder in (tmp_path / "board").glob("entries/*/rival-*"):
        shutil.rmtree(folder)
    assert "".join(answers(ranking_of(tmp_path / "board"))["Is the lead real?"]).startswith("Yes")


def test_a_methods_page_pools_its_seeds_and_repeats_them(site):
    [page] = site.glob("entries/strong-*.html")
    markup, text = page.read_text(encoding="utf-8"), text_of(page)
    assert "<b>Strong</b>." in text and "averaged over 2 seeds" in text
    assert 'href="https://example.org/paper"' in markup and "javascript:" not in markup
    words = shlex.split(html.unescape(re.search("<pre>(.*?)</pre>", markup)[1]))
    assert words[:2] == ["kinbench", "run"] and words[-4:] == ["--seed", "0", "--seed", "1"]
    seeds = re.search(r'base64,([^"]*)" download="[^"]*each-seed.csv"', markup)[1]
    rows = csv.DictReader(io.StringIO(base64.b64decode(seeds).decode()))
    assert [row["Seed"] for row in rows] == ["0", "1"]
    assert "class Cosine(" in text_of(site / "sources/cosine.html")


def test_every_link_leads_to_a_file_and_everything_downloads(site):
    for page in site.rglob("*.html"):
        markup = page.read_text(encoding="utf-8")
        for address in re.findall(r'(?:href|src)="(?!data:|https://example.org)([^"]*)"', markup):
            assert (page.parent / address).is_file(), (page, address)
        assert markup.count("<table") == markup.count(">CSV</a>") == markup.count(">LaTeX</a>")
        assert markup.count("<img") == markup.count(">PDF</a>")
    assert [file.read_bytes()[:4] for file in site.rglob("*.pdf")] == [b"%PDF"] * 3


def test_it_opens_on_kinrace_with_the_papers_figures_apart(made_up, tmp_path):
    run = made_up["weak"][0]
    for protocol in ("fiw", "kinrace", "ubkinface"):
        spec = run.provenance.spec | {"protocol_name": protocol}
        provenance = run.provenance.model_copy(update={"spec": spec})
        moved = run.model_copy(update={"protocol": protocol, "provenance": provenance})
        kinbench.submit(moved, tmp_path / "board")
    text = text_of(kinbench.leaderboard(tmp_path / "board", format="html", out=tmp_path / "site"))
    assert text.startswith("kinrace") and "85.86" in text.partition("from papers not ranked")[2]
    assert text_of(tmp_path / "site/protocols/fiw.html").startswith("fiw")


def test_a_rebuild_removes_its_stale_pages_and_nothing_else(made_up_board, tmp_path):
    out = tmp_path / "site"
    # A page of the first release, which kept no list of its files, and two files of others'.
    files = {"entries/old-12345678.html": '<p><a href="../index.html">Leaderboard</a></p>'}
    files |= {"entries/mine.html": "mine", "manual/index.html": "manual"}
    for name, text in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text)
    kinbench.leaderboard(made_up_board, method="weak", format="html", out=out)
    (outside := tmp_path / "outside.txt").write_text("kept")
    listed = json.loads((out / MANIFEST).read_text())["files"]
    (out / MANIFEST).write_text(json.dumps({"files": [*listed, "../outside.txt", str(outside)]}))
    index = kinbench.leaderboard(made_up_board, method="unfair", format="html", out=out)
    assert sorted(file.name[:4] for file in (out / "entries").iterdir()) == ["mine", "unfa"]
    assert outside.exists() and 'href="manual/index.html"' in index.read_text(encoding="utf-8")
    with pytest.raises(KinbenchError, match="is not from an earlier site"):
        kinbench.leaderboard(made_up_board, method="weak", format="html", out=out / "manual")
    assert (out / "manual/index.html").read_text() == "manual"


def test_an_entry_of_the_first_release_has_a_page_with_todays_verdict(tmp_path):
    board = STORED / "result1-tables1-checkpoint1-entry1/leaderboard"
    kinbench.leaderboard(board, format="html", out=tmp_path)
    [text] = map(text_of, tmp_path.glob("entries/*.html"))
    assert "Contrastive fine-tuning" in text and "no detectable gap" not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_site_works_in_a_browser_with_no_network(site, made_up):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )
        page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []
        page.on("request", lambda to: to.url.startswith(("file:", "data:")) or trouble.append(to))
        page.on("dialog", trouble.append)
        page.on("pageerror", trouble.append)
        page.goto((site / "index.html").as_uri())
        table = page.locator("#ranking")

        def column(number):
            cells = table.locator(f"tbody tr:visible td:nth-child({number})").all_inner_texts()
            return [cell.partition("\n")[0] for cell in cells]

        def fits(width):
            return page.evaluate("document.documentElement.scrollWidth") <= width

        def background():
            return page.evaluate("getComputedStyle(document.body).backgroundColor")

        assert set(AWKWARD) < set(column(2)) and fits(1280)
        table.get_by_role("button", name="African").click()
        fmr, _ = rates_by_hand(made_up["unfair"][0])
        assert (column(2)[0], column(5)[0]) == ("unfair", f"{fmr['African']:.1f}")
        table.get_by_role("button", name="African").click()
        page.fill("#filter", "<SCR, unfair, strong")
        shown = ["strong", AWKWARD[0], "unfair"]
        assert column(2) == shown
        address = page.url
        page.goto("about:blank")
        page.goto(address)
        assert column(2) == shown

        light = background()
        page.emulate_media(color_scheme="dark")
        assert (light, background()) == ("rgb(255, 255, 255)", "rgb(20, 20, 20)")
        page.get_by_role("button", name="Light / dark").click()
        assert background() == light

        page.set_viewport_size({"width": 375, "height": 700})
        assert table.evaluate(
            "table => (table.parentNode.scrollLeft = 999, table.parentNode.scrollLeft)"
        )
        name = table.get_by_role("link", name="strong")
        assert 0 <= name.bounding_box()["x"] < 40 and fits(375)
        name.click()
        assert page.locator("pre").first.inner_text().startswith("kinbench run --protocol demo")
        assert fits(375) and trouble == []
