"""The manual's commands and the docstrings' examples, run as they are written."""

import doctest
import re
import shlex
import tomllib
from glob import glob
from pathlib import Path

import pytest
from typer.testing import CliRunner

import kinbench
from helpers import install
from kinbench.cli.main import app

DOCS = Path(__file__).parents[1] / "docs"
PUBLIC = {name: getattr(kinbench, name) for name in dir(kinbench) if name != "data"} | {
    f"data.{name}": getattr(kinbench.data, name) for name in ("check", "lists", "prepare")
}


@pytest.fixture(autouse=True)
def _a_smaller_demo_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The other tests' cache holds the demo at its full size.
    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path.parent / "small-demo"))
    monkeypatch.setattr(
        "kinbench_protocols.demo.FAMILIES", {"train": 40, "validation": 20, "test": 44}
    )
    monkeypatch.setattr("kinbench_protocols.demo.Demo.quick_faces", 400)
    monkeypatch.setattr("kinbench.api.check.TRAINING_FACES", 200)
    monkeypatch.setattr("kinbench.engine.trainer.QUICK_VALIDATIONS", 1)


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


def shell(line, monkeypatch):
    """Runs one line in this process, since starting Python would take most of the time."""
    match shlex.split(line, comments=True):
        case ["pip", "install", "-e", folder]:
            project = tomllib.loads(Path(folder, "pyproject.toml").read_text())["project"]
            source = Path(folder, "src").absolute()
            install(source, project["name"], *project["entry-points"].popitem())
            monkeypatch.syspath_prepend(source)
            return ""
        case ["kinbench", *words]:
            words = [each for word in words for each in sorted(glob(word)) or [word]]  # noqa: PTH207
            done = CliRunner().invoke(app, words, catch_exceptions=False)
            assert done.exit_code == 0, done.output
            return done.stdout
    pytest.fail(f"The test cannot run: {line}")


def test_the_tutorial_leads_from_a_new_method_to_a_latex_table(monkeypatch):
    printed = {}
    for language, code in blocks_of("tutorial.md"):
        if language == "python":
            Path("my-method/src/kinbench_my_method/__init__.py").write_text(code)
        for line in code.splitlines() if language == "sh" else ():
            printed[line.split()[1]] = shell(line, monkeypatch)

    assert {line.split()[0] for line in printed["check"].splitlines()} == {"ok"}
    [study] = map(kinbench.Study.read, Path("runs/demo").glob("study-*"))
    runs = [kinbench.Result.read(each) for each in sorted(Path("runs/demo").glob("my-method-*"))]
    assert [(run.seed, run.trials) for run in runs] == [(0, 4), (1, 4), (2, 4)]
    assert runs[0].provenance.config["margin"] == study.best.settings["margin"]
    table = Path("fairness.tex").read_text(encoding="utf-8")
    for text in (printed["compare"], table):
        assert "my-method" in text and "teamcnu" in text and "synthetic" in text.lower()
    assert r"\toprule" in table and "North" in table
    assert {each.suffix for each in Path("figures").iterdir()} == {".pdf", ".svg"}


def test_the_method_on_the_contracts_page_keeps_the_contract():
    Path("mine.py").write_text(blocks_of("adding-a-method.md")[0][1])
    assert [each for each in kinbench.check("mine.py:Distance") if each.problem] == []


def test_the_docstrings_examples_print_what_they_say():
    runner, report = doctest.DocTestRunner(), []
    for name, member in PUBLIC.items():
        for test in doctest.DocTestFinder().find(member, name, False, {"kinbench": kinbench}):
            runner.run(test, out=report.append)
    assert runner.tries and not runner.failures, "".join(report)


def test_the_api_reference_has_every_public_name():
    reference = (DOCS / "api.rst").read_text(encoding="utf-8")
    assert set(re.findall(r"^\.\. auto\w+:: (?:kinbench\.)?([\w.]+)", reference, re.M)) == {*PUBLIC}
