"""What goes into a paper: single tables, figures and references, and tables in a notebook."""

import csv
import html
import io
import pickle
import re
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import bibtexparser
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from scipy.special import ndtr

import kinbench
from boards import AWKWARD, rates_by_hand
from helpers import in_process
from kinbench import KinbenchError
from kinbench.api.plot import _conditions
from kinbench.data.pairs import RELATIONS
from kinbench.leaderboard.protocols import installed_protocol
from kinbench.report.comparison_plots import Comparer, Plotted
from kinbench.report.figures import styled
from kinbench.report.latex import as_latex
from kinbench.report.table import Table
from kinbench.report.training_plots import history_plot
from kinbench.result import LogLine
from kinbench.stats.views import decided_pairs

TABLES = ("accuracy", "relations", "fairness", "angles")
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX"
)


def table_of(board, name, *words):
    printed = in_process("leaderboard", board, "--table", name, "--format", "csv", *words)
    return list(csv.DictReader(io.StringIO(printed)))


def text_of(pdf):
    return subprocess.check_output(["pdftotext", pdf, "-"], text=True)


def test_the_fairness_table_has_each_races_errors(made_up_board, made_up):
    words = "--protocol=demo", "--method=unfair", "--method=strong"
    rows = table_of(made_up_board, "fairness", *words)
    assert [row["Method"] for row in rows] == ["strong", "unfair"] and rows[1]["Verdict"] == "gap"
    for row in rows:
        seeds = [rates_by_hand(run) for run in made_up[row["Method"]]]
        for place, rate in enumerate(("FMR", "FNMR")):
            for race in ("African", "Asian", "Caucasian", "Indian†"):
                mean = np.mean([each[place][race.rstrip("†")] for each in seeds])
                assert float(row[f"{rate} {race}"]) == pytest.approx(mean, abs=0.051)
        assert "SYNTHETIC" in row["Table"]


def test_leaving_out_rivals_does_not_change_a_rank(made_up_board):
    [row, *controls] = table_of(made_up_board, "accuracy", "--method=unfair")
    assert row["Rank"].startswith("2") and "among all 9 methods" in row["Notes"]
    assert controls and all(each["Method"].startswith("control") for each in controls)


def test_relations_and_angles_are_laid_out_as_in_the_papers(made_up, tmp_path):
    run = made_up["weak"][0].model_copy(deep=True)
    cells = run.views.published.by_relation
    cells |= {tag: cells["fs"] for tag in RELATIONS[:11] if tag not in cells}
    kinbench.submit(run, tmp_path)
    [row] = table_of(tmp_path, "relations")
    order = "Method BB SS SIBS FS FD MS MD GFGD GMGD GFGS GMGS Avg Table Notes"
    assert " ".join(row) == order and row["MD"] == f"{100 * cells['md'].accuracy.value:.1f}"
    for row, kind in zip(table_of(tmp_path, "angles"), ("intra", "inter"), strict=True):
        angles = [getattr(each, kind).value for each in run.angles.values()]
        figures = [float(each) for each in list(row.values())[2:-2]]
        assert row["Angle"] == kind
        assert figures == pytest.approx([*angles, np.std(angles, ddof=1)], abs=0.0051)


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "html"])
def test_one_table_comes_in_any_format(made_up_board, form):
    text = kinbench.leaderboard(made_up_board, method="unfair", table="fairness", format=form)
    assert "FNMR" in text and "SYNTHETIC" in text and "strong" not in text and "Seeds" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "fairnes"}, "Did you mean 'fairness'"),
        ({"protocol": "kinrace"}, "Choose from: demo"),
        ({"method": ["weak", "strng"]}, "Did you mean 'strong'"),
        ({"table": "accuracy", "out": "."}, "is a folder"),
    ],
)
def test_a_mistake_names_its_cure(made_up_board, options, message):
    with pytest.raises(KinbenchError, match=message):
        kinbench.leaderboard(made_up_board, **options)


def test_a_table_that_the_entries_lack_is_refused(made_up, tmp_path):
    kinbench.submit(made_up["weak"][0].model_copy(update={"angles": {}}), tmp_path)
    with pytest.raises(KinbenchError, match="no 'angles' table, which needs embeddings"):
        kinbench.leaderboard(tmp_path, table="angles")


@needs_latex
def test_tables_fit_a_two_column_page_without_scaling(made_up_board, tmp_path):
    tables = [kinbench.leaderboard(made_up_board, table=name, format="latex") for name in TABLES]
    assert not re.search("resizebox|scalebox|scriptsize|tiny\\b(?! )", "".join(tables))
    # Too wide and too long for a page, with names that TeX cannot break or print.
    names = [
        "W" * 70,
        "tuned (lr=0.000123456789 temperature=0.0123456789)",
        "家族 «þ»",
        *"abc" * 20,
    ]
    rows = [[name, *["100.0 (100.0 to 100.0)†"] * 9] for name in names]
    spans = dict.fromkeys(range(1, 10), "Errors")
    tables.append(as_latex([Table("Large", ["Method", *"ABCDEFGHI"], rows, spans=spans)]))
    tables.append(kinbench.leaderboard(made_up_board, method="weak", format="latex"))
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    body = "\\clearpage\n".join(tables)
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout
    assert not re.search(b"Overfull|too large", log)
    text = text_of(tmp_path / "paper.pdf")
    assert all(name in text for name in (*AWKWARD[:4], "50%", r"\input{x} $y$"))
    assert text.count("[100.0, 100.0]") == 9 * len(rows)


def test_references_name_the_datasets_and_methods_and_nothing_that_runs(made_up, tmp_path):
    run = made_up["weak"][0].model_copy(update={"protocol": "fiw", "trained_on": "ubkinface"})
    given = {
        "good": r'@article{k, title = {Caf{\"e}}, year = 2020} @preamble{"\input{x}"}',
        "same key": "@article{k, title = {Another}}",
        "runs": r"@article{r, title = {\input{/etc/hostname}}}",
        "broken@misc{x,": "@article{b, title = {Unclosed",
    }
    for name, bibtex in given.items():
        about = run.about.model_copy(update={"paper": f"100% {name}", "bibtex": bibtex})
        kinbench.submit(run.model_copy(update={"about": about}), tmp_path, name=name)
    printed = in_process("leaderboard", tmp_path, "--format=bibtex")
    library = bibtexparser.parse_string(printed)
    titles = [entry["title"] for entry in library.entries]
    assert not library.failed_blocks and r"\input" not in printed
    assert len(titles) == len(re.findall(r"^[^@\n]{0,2}@|^%.*@", printed, re.MULTILINE)) == 8
    assert {r"Caf{\"e}", "Another", r"{100\% runs}"} < set(titles)
    assert titles[0].startswith("Families in the Wild") and "Kin Relationships" in titles[1]
    assert "Another" not in kinbench.leaderboard(tmp_path, method="good", format="bibtex")


def test_every_real_protocol_has_something_to_cite():
    names = [each["name"] for each in kinbench.list()["protocols"] if each["package"] == "kinbench"]
    assert [name for name in names if not installed_protocol(name).bibtex(name)] == ["demo"]


@needs_latex
def test_plot_writes_vector_figures_that_carry_their_marks(made_up, tmp_path):
    runs = [run.folder for seeds in made_up.values() for run in seeds]
    files = [Path(each) for each in in_process("plot", *runs, "--out", tmp_path).splitlines()]
    assert [file.name for file in files[::2]] == [
        f"{name}.pdf" for name in ("accuracy", "fmr", "det", "tradeoff")
    ]
    for file in files[::2]:
        text = text_of(file)
        assert text.count("strong\n") == 1 and "unfair" in text and "SYNTHETIC" in text
        assert ("Indian†" in text) == (file.stem in ("fmr", "det"))
        assert not re.search(b"/Subtype /(Image|Type3)", file.read_bytes())


def test_plot_refuses_runs_of_other_pairs(made_up, demo_runs, tmp_path):
    with pytest.raises(KinbenchError, match="different published pairs"):
        kinbench.plot(made_up["weak"][0], demo_runs["cosine"], out=tmp_path)


def test_a_figure_names_the_settings_that_a_run_changed(demo_runs):
    plain = demo_runs["cosine"]
    provenance = plain.provenance.model_copy(update={"settings": {"steps": 4}})
    changed = plain.model_copy(update={"provenance": provenance})
    assert _conditions({"a": [plain], "b": [changed]})[1] == {"a": "a", "b": "b · steps=4"}


def test_figures_show_the_scores_own_rates_and_no_labels_overlap(made_up):
    unfair, weak = made_up["unfair"][0], made_up["weak"][0]
    # All of these are at one point.
    names = [*AWKWARD, "W" * 90, r"$\notacommand$", "_hidden"]
    methods = [Plotted("unfair", [unfair], unfair.views)]
    methods += [Plotted(name, [weak], weak.views) for name in names]
    pairs = {
        run.method: [decided_pairs(kinbench.read_scores(run), "controlled")]
        for run in (unfair, weak)
    }
    with styled():
        comparer = Comparer(methods, "controlled", "demo", [])
        det = comparer.det(pairs | dict.fromkeys(names, pairs["weak"]))
        by_race, tradeoff = comparer.false_matches(), comparer.tradeoff()
        for sheet in (comparer.accuracy(), by_race, tradeoff, det):
            texts = drawn_texts(sheet.figure)
            assert {*AWKWARD, *names[-2:]} < {text for text, _ in texts}
            for (one, box), (other, other_box) in combinations(texts, 2):
                assert not box.overlaps(other_box), (one, other)
            page = sheet.figure.bbox.padded(1)
            assert [text for text, box in texts if page.count_contains(box.corners()) < 4] == []
    fmr, fnmr = rates_by_hand(unfair)
    assert [axes.lines[0].get_xdata()[0] for axes in by_race.panels] == pytest.approx(
        [*fmr.values()]
    )
    assert [axes.lines[0].get_markerfacecolor() == "white" for axes in by_race.panels] == [
        0,
        0,
        0,
        1,
    ]
    # The threshold's two rates are a point of the DET curve.
    curve = 100 * ndtr(det.panels[1].lines[0].get_data())
    assert np.interp(fmr["Asian"], *curve) == pytest.approx(fnmr["Asian"], abs=2)
    [gap] = [line for line in tradeoff.axes.lines if line.get_marker() == "s"]
    judged = [rate for race, rate in fmr.items() if race != "Indian"]
    assert gap.get_xdata()[0] == pytest.approx(max(judged) - min(judged))


def drawn_texts(figure):
    """Each text that is drawn, with its box. A figure also holds ticks that are out of range."""
    drawn, draw = [], Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            drawn.append((text.get_text(), text.get_window_extent(renderer).padded(-0.5)))
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        # Coarse pixels would round each letter's width, which a PDF does not.
        figure.set_dpi(300)
        FigureCanvasAgg(figure).draw()
    return drawn


def test_the_training_curve_marks_the_chosen_checkpoint(demo_runs):
    result = demo_runs["teamcnu"]
    lines = (result.folder / "log.jsonl").read_text().splitlines()
    log = [LogLine.model_validate_json(line) for line in lines]
    best = max(log, key=lambda line: line.auc)
    two_folds = log + [line.model_copy(update={"fold": 1}) for line in log]

    def marked(log, selected=()):
        return (
            history_plot(result, log, selected, "auc", "AUC").axes.lines[-1].get_xydata().tolist()
        )

    assert marked(log) == [[best.step, 100 * best.auc]]
    assert [step for step, _ in marked(two_folds, [log[1], two_folds[-1]])] == [
        log[1].step,
        log[-1].step,
    ]
    assert {step for step, _ in marked(two_folds)} == {best.step}


def test_results_show_as_tables_in_a_notebook(made_up, made_up_board, demo_runs):
    def cells(value):
        markup = value._repr_html_()
        assert "<script" not in markup and "SYNTHETIC" in markup
        found = re.findall(r"<td[^>]*>([^<]*)", markup)
        return {html.unescape(cell).strip() for cell in found}

    run, out = made_up["unfair"][0], demo_runs["cosine"].folder.parents[1]
    assert {"gap", f"{100 * run.views.controlled.accuracy.value:.1f}"} < cells(run)
    assert "unfair less weak" in cells(kinbench.compare(run, made_up["weak"][0]))
    assert set(AWKWARD) < cells(kinbench.leaderboard(made_up_board, table="fairness"))
    results = kinbench.run(method=["cosine", "teamcnu"], out=out, device="cpu")
    assert {"cosine", "teamcnu"} < cells(results)
    assert isinstance(results, list) and pickle.loads(pickle.dumps(results)) == results
