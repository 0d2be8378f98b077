"""--by takes the groups from any columns of a list."""

import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate

import kinbench
from helpers import TINY, in_process, scored_pairs, write_image
from kinbench import KinbenchError


@pytest.fixture(scope="module")
def lists():
    random = np.random.RandomState(0)
    return [
        table.assign(
            Gender=random.choice(["f", "m"], len(table)),
            **{"Age gap": random.randint(18, 46, len(table))},
        )
        for table in (scored_pairs(name, seed=seed, groups="xy") for seed, name in enumerate("vt"))
    ]


@pytest.mark.parametrize("by", [["gender"], ["Gender", "race"], ["gender,group"]])
def test_rates_by_any_columns_equal_fairlearns(lists, by):
    plain, view = (kinbench.score(*lists, by=each).views.published for each in ((), by))
    test, columns = lists[1], ["Gender"] if by == ["gender"] else ["Gender", "group"]
    theirs = MetricFrame(
        metrics=false_positive_rate,
        y_true=test["label"],
        y_pred=test["score"] >= view.threshold,
        sensitive_features=test[columns].astype(object),
    ).by_group
    names = [" × ".join(key) for key in theirs.index.to_frame().to_numpy()]
    ours = {name: cell.fmr.value for name, cell in view.by_group.items()}
    assert ours == pytest.approx(dict(zip(names, theirs, strict=True)))
    assert (view.accuracy, view.controls) == (plain.accuracy, plain.controls)


def test_numbers_are_cut_into_quarters_and_blanks_are_in_no_group(lists):
    validation, test = lists
    gender = test["Gender"].mask(test.index % 3 == 0, test["Gender"].str.upper())
    test = test.assign(Gender=gender.mask(test.index < 10))
    view = kinbench.score(validation.drop(columns="Gender"), test, by="gender").views.published
    assert list(view.by_group) == ["F", "M"]
    assert sum(cell.pairs for cell in view.by_group.values()) == len(test) - 10
    quarters = kinbench.score(validation, test, by="age_gap").views.published.by_group
    assert len(quarters) == 4
    for name, cell in quarters.items():
        assert cell.pairs == test["Age gap"].between(*map(int, name.split(" to "))).sum()


def test_an_unknown_column_is_named_with_the_known_ones(lists):
    with pytest.raises(KinbenchError, match=r"'gendr'\. Did you mean 'gender'.*age_gap"):
        kinbench.score(*lists, by="gendr")


def test_the_commands_take_it_and_a_saved_result_keeps_it(lists, tmp_path):
    files = [tmp_path / "v.csv", tmp_path / "t.csv"]
    for table, file in zip(lists, files, strict=True):
        table.to_csv(file, index=False)
    words = ["score", "--validation", files[0], "--test", files[1], "--out"]
    assert "by gender" in in_process(*words, tmp_path / "a", "--by", "gender")
    in_process(*words, tmp_path / "b")
    assert list(kinbench.Result.read(tmp_path / "a").views.controlled.by_group) == ["f", "m"]
    assert list(kinbench.metric_frame(tmp_path / "a").by_group.index) == ["f", "m"]
    compared = in_process("compare", tmp_path / "b", tmp_path / "a", "--by", "gender", "--json")
    assert list(json.loads(compared)["views"]["controlled"]["by_group"]) == ["f", "m"]
    audit = json.loads(in_process("audit", files[1], "--by", "gender", "--json"))
    assert list(audit["lists"][str(files[1])]["groups"]) == ["f", "m"]


def test_a_finished_run_is_regrouped_and_a_drawn_pair_keeps_each_faces_value(tmp_path):
    family = np.arange(40)
    kin = pd.DataFrame({side: [f"{n}{side}.jpg" for n in family] for side in ("first", "second")})
    for seed, name in enumerate(kin.to_numpy().ravel()):
        write_image(tmp_path / name, seed)
    kin = kin.assign(label=1, parent_sex=family % 2, child_sex=family // 2 % 2)
    kin.to_csv(tmp_path / "pairs.csv", index=False)
    (toml := tmp_path / "album.toml").write_text('[lists]\npairs = "pairs.csv"')
    options = {"out": tmp_path / "runs", **TINY}
    with pytest.raises(KinbenchError, match="Unknown column for --by 'age'"):
        kinbench.run(toml, "cosine", by="age", **options)
    assert not (tmp_path / "runs").exists()
    [plain], [grouped] = (
        kinbench.run(toml, "cosine", by=by, **options) for by in ((), "child_sex")
    )
    assert grouped.folder == plain.folder and list(grouped.views.controlled.by_group) == ["0", "1"]
    scores = kinbench.read_scores(plain)
    for side, column in (("first", "parent_sex"), ("second", "child_sex")):
        own = scores[side].map(kin.set_index(side)[column]).astype(str)
        assert own.tolist() == scores[f"extra_{column}"].tolist()
    kinbench.submit(grouped, tmp_path / "board")
    assert kinbench.verify(tmp_path / "board")[0].problem is None
    kin.assign(child_sex=0).to_csv(tmp_path / "pairs.csv", index=False)
    [corrected] = kinbench.run(toml, "cosine", by="child_sex", **options)
    assert list(corrected.views.controlled.by_group) == ["0"]
