"""Made-up methods whose errors are known, for the tests of the site, the tables and the figures."""

import numpy as np
import pandas as pd

import kinbench
from helpers import scored_pairs
from kinbench.data.controlled import controlled_pairs
from kinbench.runs.folder import SCORE_COLUMNS, SCORES, write_table
from kinbench.stats.views import views_of

AWKWARD = ["<script>alert(1)</script>", "=1+1", "a|b", "[red]", "50%_x", r"\input{x} $y$ *z* é"]
# Two families are Indian, which is too few to judge.
GROUPS = ["African", "Asian", "Caucasian"] * 16 + ["Indian"] * 2


def made_up_run(like, folder, name, skill, wronged=None, seed=0, groups=GROUPS, **about):
    """A run like `like`, whose kin pairs score `skill` above its others, with unit noise.

    The unrelated pairs of the group `wronged` score as its kin pairs do.
    """
    tables = []
    for role in ("validation", "test"):
        listed = kinbench.pair_table(scored_pairs(role, len(groups), groups=groups, most=24))
        controlled = controlled_pairs(listed)
        tables += [listed.assign(role=role, view="published")]
        tables += [controlled.assign(role=role, view="controlled")]
    scores = pd.concat(tables, ignore_index=True).assign(fold=0, colour_distance=np.nan)
    high = scores["label"] | (scores["group"].eq(wronged) & scores["role"].eq("test"))
    noise = np.random.RandomState([seed, int(100 * skill)]).randn(len(scores))
    scores = scores.assign(score=skill * high + noise)[SCORE_COLUMNS]

    spec = like.provenance.spec | {"method_name": name, "seed": seed}
    provenance = like.provenance.model_copy(update={"spec": spec, "key": f"{name}-{seed}"})
    changes = {"method": name, "seed": seed, "provenance": provenance, "views": views_of(scores)}
    result = like.model_copy(update=changes | {"about": like.about.model_copy(update=about)})
    write_table(folder / SCORES, scores)
    (folder / "result.json").write_text(result.stored_json())
    return kinbench.Result.read(folder)


def rates_by_hand(run, view="controlled"):
    """Each group's FMR and FNMR in percent, counted from the scores."""
    pairs = kinbench.read_scores(run).query("role == 'test' and view == @view")
    accepted = 100 * (pairs["score"] >= run.views[view].threshold)
    shares = accepted.groupby([pairs["label"], pairs["group"]]).mean()
    return shares[False].to_dict(), (100 - shares[True]).to_dict()
