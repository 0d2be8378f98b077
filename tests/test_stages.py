"""Losses with named terms, several optimisers in a stage, and the manual's own sampler."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pytest

import kinbench
from helpers import plugin
from kinbench.engine import checkpoints

TERMS = """
def loss(self, batch):
    return {"contrast": super().loss(batch), "$a<b$": torch.tensor(0.25)}
"""
# In turn, x takes a step down (x − y)², and then y takes one up it.
ADVERSARIES = """
def __init__(self, *arguments):
    super().__init__(*arguments)
    self.x, self.y = (torch.nn.Parameter(torch.tensor(each)) for each in (1.0, 0.0))
def stages(self):
    return [kinbench.Stage(
        sampler=kinbench.KinPairs(2),
        optimizer=[torch.optim.SGD([each], 0.25) for each in (self.x, self.y)],
        loss=[lambda _: (self.x - self.y) ** 2, lambda _: -((self.x - self.y) ** 2)],
        paper_steps=2,
    )]
selections = ("last",)
"""


def log_of(result):
    return [json.loads(line) for line in (result.folder / "log.jsonl").read_text().splitlines()]


def test_named_terms_are_summed_logged_and_plotted(run, plots, tmp_path):
    [plain] = run(settings={"steps": 4})
    [named] = run(plugin(tmp_path, TERMS), settings={"steps": 4})
    for line, same in zip(log_of(named)[1:], log_of(plain)[1:], strict=True):
        assert line["terms"] == {"contrast": pytest.approx(same["loss"]), "$a<b$": 0.25}
        assert line["loss"] == pytest.approx(same["loss"] + 0.25)
    page = (named.folder / "report.html").read_text()
    drawn = b"".join(map(base64.b64decode, re.findall(r"base64,([^\"]+)", page)))
    assert b">contrast<" in drawn and b">$a&lt;b$<" in drawn


def test_optimisers_take_turns_each_on_its_own_loss(run, tmp_path):
    [result] = run(plugin(tmp_path, ADVERSARIES, base="Cosine"), settings={"steps": 2})
    weights = checkpoints.load(result.folder / "checkpoint.safetensors")[0]["model"]
    # (1, 0) → (0.5, 0) → (0.5, −0.25) → (0.125, −0.25) → (0.125, −0.4375)
    assert (weights["x"], weights["y"]) == (0.125, -0.4375)
    assert log_of(result)[1]["terms"] == {"loss 1": 1.0, "loss 2": -0.25}


def test_the_manuals_sampler_balances_the_groups():
    manual = (Path(__file__).parents[1] / "docs/adding-a-method.md").read_text()
    [code] = [each for each in re.findall(r"```python\n(.*?)```", manual, re.S) if "Draw" in each]
    exec(code, names := {"__name__": __name__})
    family = np.arange(40) // 2
    first, second, group = np.arange(0, 40, 2), np.arange(1, 40, 2), (family < 2).astype(int)
    training = kinbench.TrainingSet(first, second, [], family, np.arange(40), group)
    faces, kin = next(names["BalancedPairs"](2).draws(training, np.random.default_rng(0)))
    assert sorted(group[faces]) == [0] * 4 + [1] * 4 and kin.tolist() == [True] * 4
    assert family[faces[:4]].tolist() == family[faces[4:]].tolist()
