import json
import os
import runpy
import subprocess
import sys
import tomllib

import pytest

import kinbench
from helpers import DISTINCT_METHODS, cli, install, plugin
from kinbench import KinbenchError
from kinbench_baselines.fine_tuning import RANGES


@pytest.fixture(autouse=True)
def _shorter_checks(monkeypatch):
    monkeypatch.setattr("kinbench.api.check.TRAINING_FACES", 400)
    monkeypatch.setattr("kinbench.engine.trainer.QUICK_VALIDATIONS", 1)


@pytest.mark.parametrize("kind", ["method", "protocol"])
def test_a_new_plugin_is_listed_and_passes_its_own_test(tmp_path, kind):
    folder = kinbench.new("my-idea", protocol=kind == "protocol", out=tmp_path)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    install(folder / "src", project["name"], *project["entry-points"].popitem())
    assert len((folder / "src/kinbench_my_idea/__init__.py").read_text().splitlines()) < 50
    environment = os.environ | {"PYTHONPATH": str(folder / "src")}
    assert "my-idea" in [
        each["name"]
        for each in json.loads(cli("list", "--json", env=environment).stdout)[f"{kind}s"]
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout


def test_a_new_method_starts_from_settings_that_suit_a_pretrained_backbone(tmp_path):
    file = kinbench.new("my-idea", out=tmp_path) / "src/kinbench_my_idea/__init__.py"
    method = runpy.run_path(str(file))["MyIdea"]
    config, rates = method.Config(), method.ranges["lr"]
    assert rates.low <= RANGES["lr"].low < config.lr <= 1e-5
    assert rates.high >= method.quick_from_scratch["lr"]
    [stage] = method(kinbench.load_backbone("random:tiny"), config, None).stages()
    assert stage.sampler.same_group


@pytest.mark.parametrize("name", ["../up", "My Method", "teamcnu", "taken"])
def test_new_refuses_bad_names_and_overwrites_nothing(tmp_path, name):
    (tmp_path / "taken").mkdir()
    with pytest.raises(KinbenchError):
        kinbench.new(name, out=tmp_path)
    assert [each.name for each in tmp_path.rglob("*")] == ["taken"]


def test_broken_and_clashing_plugins_are_reported_and_stop_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "unfinished.py").write_text("class (")
    install(
        tmp_path,
        "theirs",
        "kinbench.methods",
        {"vuvko": "json:JSONDecoder", "half": "unfinished:Method", "gone": "nowhere:Method"},
    )
    monkeypatch.syspath_prepend(tmp_path)
    problems = {
        each["name"]: each["problem"] for each in kinbench.list()["methods"] if each["problem"]
    }
    assert set(problems) == {"vuvko", "half", "gone"}
    with pytest.raises(
        kinbench.RunsFailed, match=r"claimed by theirs \(json:JSONDecoder\) and kinbench"
    ) as failure:
        kinbench.run(method=["vuvko", "half", "cosine"], out=tmp_path)
    assert [result.method for result in failure.value.results] == ["cosine"]


@pytest.mark.parametrize("method", ["cosine", *DISTINCT_METHODS])
def test_every_baseline_keeps_the_contract(method):
    assert [each for each in kinbench.check(method) if each.problem] == []


@pytest.mark.parametrize(
    ("body", "failing", "advice"),
    [
        ("about = None", "metadata", "kinbench.About"),
        ("def score(self, a, b): return a @ b.T", "shapes and finite scores", "shape (N,)"),
        (
            "def score(self, a, b): return super().score(a, b) / 0",
            "shapes and finite scores",
            "NaN or infinite",
        ),
        (
            "def encode(self, faces): return self.typo",
            "shapes and finite scores",
            "mine.py, line 5",
        ),
        ("def loss(self, batch): return 0 * super().loss(batch)", "falling loss", "learning rate"),
        (
            "def loss(self, batch): return super().loss(batch) * (1 + numpy.random.rand() / 99)",
            "repeatability",
            "from torch",
        ),
        (
            "def score(self, a, b):\n    return super().score(a, b) + getattr(self, 'seen', "
            "0)\ndef loss(self, batch):\n    self.seen = 1\n    return super().loss(batch)",
            "save and load",
            "register_buffer",
        ),
        (
            "def score(self, a, b): return super().score(a, b) - super().score(a, b).mean()",
            "batch independence",
            "statistic of the batch",
        ),
        ("def score(self, a, b): return (a - b).norm(dim=1)", "higher means kin", "negate"),
    ],
)
def test_check_finds_each_fault_and_says_what_to_change(tmp_path, body, failing, advice):
    problems = {
        each.name: each.problem for each in kinbench.check(plugin(tmp_path, body)) if each.problem
    }
    assert list(problems) == [failing]
    assert advice in problems[failing]
