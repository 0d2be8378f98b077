import csv
import html
import io
import json
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import kinbench
from boards import AWKWARD, made_up_run
from helpers import TINY, cli, in_process, plugin, write_kinrace
from kinbench import KinbenchError
from kinbench.api.leaderboard import FORMATS, tables_in
from kinbench.files import digest_of, file_digest
from kinbench.leaderboard.entry import Entry, entry_folders
from kinbench.runs.folder import write_table
from kinbench.runs.provenance import provenance_fields, spec_of
from kinbench.stats.uncertainty import holm

STORED = Path(__file__).with_name("stored")
COMMITTED = Path(__file__).parents[1] / "leaderboard"


@pytest.fixture(scope="module")
def board(demo_runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    for name in ("teamcnu", "cosine", "kfc-attention", "kfc-multitask", "kfc-adversarial"):
        kinbench.submit(demo_runs[name], folder)
    for name in AWKWARD:
        kinbench.submit(demo_runs["cosine"], folder, name=name)
    return folder


def test_ranks_are_ranges_and_ties_show_as_ties(board):
    ranks = {row[1]: row[0] for row in tables_in(board)[0].rows}
    assert {ranks[name] for name in ("cosine", *AWKWARD)} == {"5–11"}
    assert ranks["teamcnu"].startswith("1") and ranks["control: same group"] == "–"
    ablation = next(table for table in tables_in(board) if table.title.startswith("Ablation"))
    assert ablation.columns[1:3] == ["race_head", "debias"] and len(ablation.rows) == 3


def test_the_committed_tables_follow_from_the_entries():
    """To mend: kinbench leaderboard --format markdown --out leaderboard/README.md"""
    tables = kinbench.leaderboard(COMMITTED, format="markdown")
    assert (COMMITTED / "README.md").read_text(encoding="utf-8") == tables


def test_holms_correction_on_paper():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert holm([0.04, 0.01, 0.6]) == pytest.approx([0.08, 0.03, 0.6])


def test_seeds_pool_and_other_conditions_rank_apart(demo_runs, tmp_path):
    seeds = kinbench.run(method="cosine", seed=[0, 1], out=tmp_path, device="cpu")
    [other_budget] = kinbench.run(method="cosine", budget="paper", out=tmp_path, device="cpu")
    for result in (*seeds, other_budget, *seeds):
        kinbench.submit(result, tmp_path / "board")
    rows = csv.DictReader(io.StringIO(kinbench.leaderboard(tmp_path / "board", format="csv")))
    by_budget = {row["budget"]: row for row in rows if row["kind"] == "method"}
    assert [by_budget[budget]["seeds"] for budget in ("quick", "paper")] == ["2", "1"]
    mean = sum(result.views.controlled.accuracy.value for result in seeds) / 2
    assert float(by_budget["quick"]["controlled_accuracy"]) == pytest.approx(mean, abs=1e-6)
    with pytest.raises(KinbenchError, match="holds another run"):
        kinbench.submit(demo_runs["teamcnu"], tmp_path / "board", name="cosine")


def test_an_entry_holds_no_image_name_or_local_path(tmp_path):
    root = write_kinrace(tmp_path / "private")
    [result] = kinbench.run("kinrace", plugin(root, base="Cosine"), data=root, out=tmp_path, **TINY)
    entry = Entry.read(kinbench.submit(result, tmp_path / "board"))
    everything = (
        (entry.folder / "entry.json").read_text()
        + entry.scores().to_csv()
        + entry.counts().to_csv()
    )
    assert not re.search(rf"private|{tmp_path.name}|\.jpg|F00\d\d|\bface\d", everything)
    assert "--method mine.py:Mine" in entry.result.provenance.command
    assert [
        each.recomputed
        for data in (None, root)
        for each in kinbench.verify(tmp_path / "board", data=data)
    ] == [False, True]


def resealed(folder, change):
    """Edit an entry as a careful cheat would, mending its checksums."""
    fields = json.loads((folder / "entry.json").read_text())
    change(fields["result"])
    fields["files"] = {name: file_digest(folder / name) for name in fields["files"]}
    del fields["checksum"]
    (folder / "entry.json").write_text(json.dumps(fields | {"checksum": digest_of(fields)}))


@pytest.mark.parametrize(
    "figure",
    [
        "accuracy.value",
        "accuracy.low",
        "auc.value",
        "group_std.value",
        "by_group.East.fmr.value",
        "by_group.East.auc.value",
        "controls.one_face.accuracy.value",
    ],
)
def test_verify_catches_an_edited_figure(demo_runs, tmp_path, figure):
    def flatter(result):
        *path, last = ["views", "controlled", *figure.split(".")]
        for key in path:
            result = result[key]
        result[last] += 0.001

    resealed(kinbench.submit(demo_runs["cosine"], tmp_path), flatter)
    assert figure in kinbench.verify(tmp_path)[0].problem


def test_verify_catches_edited_files(demo_runs, tmp_path):
    folder = kinbench.submit(demo_runs["cosine"], tmp_path)
    assert "recomputed" in in_process("verify", tmp_path)
    write_table(folder / "counts.parquet", Entry.read(folder).counts().assign(errors=0))
    assert "changed after" in kinbench.verify(tmp_path)[0].problem
    resealed(folder, lambda result: None)
    assert "scores and the counts disagree" in kinbench.verify(tmp_path)[0].problem
    (folder / "entry.json").write_text(
        (folder / "entry.json").read_text().replace('"seed": 0', '"seed": 1')
    )
    done = cli("verify", tmp_path, check=False)
    assert done.returncode == 1 and "was edited" in done.stdout


def everywhere(**changes):
    """Edits a field in the result, in its provenance and in its RunSpec."""

    def edit(result):
        for part in (result, result["provenance"], result["provenance"].get("spec") or {}):
            part |= {name: value for name, value in changes.items() if name in part}

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        lambda result: result.update(official_lists=True),
        lambda result: result.update(backbone="buffalo_l"),
        lambda result: result.update(budget="paper"),
        lambda result: result["provenance"]["spec"].update(weights_used="other"),
        everywhere(official_lists=True),
        everywhere(synthetic=False),
        everywhere(backbone="buffalo_l", backbone_name="buffalo_l", weights_used="buffalo_l"),
        everywhere(budget="paper"),
        everywhere(seed=1),
        everywhere(config={"steps": None, "lr": 1}),
    ],
)
def test_verify_catches_an_edited_claim(demo_runs, tmp_path, edit):
    resealed(kinbench.submit(demo_runs["teamcnu"], tmp_path), edit)
    assert "contradicts itself or its protocol" in kinbench.verify(tmp_path)[0].problem


@pytest.mark.parametrize(
    "edit",
    [{"official_lists": True}, {"backbone": "buffalo_l"}, {"budget": "paper"}, {"seed": 7}],
)
def test_verify_catches_an_edited_claim_of_version_1(tmp_path, edit):
    [entry] = entry_folders(STORED / "result1-tables1-checkpoint1-entry1/leaderboard")
    shutil.copytree(entry, tmp_path / "entry")
    # Only an installed protocol has released lists to check against.
    resealed(tmp_path / "entry", everywhere(protocol="kinrace"))
    assert kinbench.verify(tmp_path)[0].problem is None
    resealed(tmp_path / "entry", everywhere(**edit))
    assert "contradicts itself or its protocol" in kinbench.verify(tmp_path)[0].problem


def test_one_run_does_not_pass_for_two_seeds(demo_runs, tmp_path):
    result = demo_runs["teamcnu"]
    spec = spec_of(result).model_copy(update={"seed": 1})
    forged = result.provenance.model_copy(update=provenance_fields(spec) | {"key": spec.key})
    copy = result.model_copy(update={"seed": 1, "provenance": forged})
    assert kinbench.submit(result, tmp_path / "a") == kinbench.submit(copy, tmp_path / "a")
    kinbench.submit(copy, tmp_path / "b")
    first, second = kinbench.verify(tmp_path)
    assert first.problem is None and "with the same scores" in second.problem


def test_a_setting_that_is_a_path_leaves_the_key_checkable(tmp_path):
    body = "class Config(kinbench.Config):\n    file: str = ''"
    method = plugin(tmp_path, body, base="Cosine")
    one, other = (
        kinbench.run(method=method, settings={"file": f"/{top}/w"}, out=tmp_path, device="cpu")[0]
        for top in "ab"
    )
    kinbench.submit(one, tmp_path / "board")
    assert one.folder != other.folder and kinbench.verify(tmp_path / "board")[0].problem is None


def test_an_entry_cannot_name_a_file_to_run(demo_runs, tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    resealed(
        kinbench.submit(demo_runs["cosine"], tmp_path),
        lambda result: result.update(protocol=f"{tmp_path}/trap.py:P"),
    )
    assert not kinbench.verify(tmp_path)[0].recomputed
    assert "cosine" in kinbench.leaderboard(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_every_format_is_marked_and_gives_the_same_bytes_in_another_process(board, tmp_path):
    program = """
import sys, kinbench
for form in sys.argv[3:]:
    out = f"{sys.argv[2]}/{form}"
    kinbench.leaderboard(sys.argv[1], method=["teamcnu", "cosine"], format=form, out=out)
"""
    subprocess.run([sys.executable, "-c", program, board, tmp_path / "a", *FORMATS], check=True)
    for form in FORMATS:
        words = "--method=teamcnu", "--method=cosine", "--format", form
        in_process("leaderboard", board, *words, "--out", tmp_path / "b" / form)
    one, other = (
        {file.relative_to(top): file.read_bytes() for file in top.rglob("*") if file.is_file()}
        for top in (tmp_path / "a", tmp_path / "b")
    )
    assert one == other and any(file.suffix == ".pdf" for file in one)
    # These hold no figure. A PDF's text is compressed, and the tests of `plot` read it.
    exempt = r"bibtex|\.bib$|\.pdf$|\.json$|submit|sources"
    for file, content in one.items():
        assert re.search(exempt, file.as_posix()) or b"synthetic" in content.lower(), file


def test_names_stay_text_in_the_terminal_markdown_and_csv(board, demo_runs, tmp_path):
    terminal = in_process("leaderboard", board)
    rendered = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(kinbench.leaderboard(board, format="markdown"))
    )
    cells = {html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", rendered)}
    spreadsheet = {
        row["method"]
        for row in csv.DictReader(io.StringIO(kinbench.leaderboard(board, format="csv")))
    }
    for name in AWKWARD:
        assert name in terminal and name in cells
        assert ("'=1+1" if name == "=1+1" else name) in spreadsheet
    kinbench.submit(demo_runs["cosine"], tmp_path, name="\x1b[2Jwipe")
    assert "\x1b" not in in_process("leaderboard", tmp_path)


def test_a_run_submitted_twice_at_once_gives_one_entry(demo_runs, tmp_path, monkeypatch):
    def after_a_rival(scores):
        monkeypatch.undo()
        kinbench.submit(demo_runs["cosine"], tmp_path)
        return entry_module.counts_of(scores)

    entry_module = import_module("kinbench.leaderboard.entry")
    monkeypatch.setattr(entry_module, "counts_of", after_a_rival)
    folder = kinbench.submit(demo_runs["cosine"], tmp_path)
    assert list(tmp_path.rglob("entry.json")) == [folder / "entry.json"]


def test_a_protocols_fullest_ranking_comes_first(made_up, tmp_path):
    weak = made_up["weak"][0]
    for backbones in ("ab", "ba"):
        board = tmp_path / backbones
        for name, backbone in zip("xyz", backbones + backbones[1], strict=True):
            like = weak.model_copy(update={"backbone": backbone}, deep=True)
            like.provenance.spec["weights_used"] = backbone
            kinbench.submit(made_up_run(like, board / name, name, 1), board / "board")
        text = kinbench.leaderboard(board / "board")
        assert text.index(f"· {backbones[1]} ·") < text.index(f"· {backbones[0]} ·")
