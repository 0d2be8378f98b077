"""Every listed kin pair is tested in the published view, and tested or counted in the other."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import helpers
import kinbench
from helpers import TINY, in_process, write_image
from kinbench import KinbenchError, registry
from kinbench.runs.dataset import Dataset
from kinbench.stats.views import views_of

PAIR = ["first", "companions", "second"]


def assert_accounted_for(dataset, listed=None):
    scores = pd.concat(dataset.evaluation_pairs(n, False) for n in range(len(dataset.splits)))
    views = views_of(scores.assign(score=np.random.RandomState(0).rand(len(scores))))
    tested = scores.query("role == 'test' and view == 'published' and label")
    if listed is not None:
        assert sorted(tested[PAIR].to_numpy().tolist()) == sorted(listed[PAIR].to_numpy().tolist())
    assert views.published.kin_pairs == len(tested) > 0
    assert views.controlled.kin_pairs + sum(views.controlled.left_out.values()) == len(tested)
    non_kin = scores[~scores["label"]]
    assert non_kin["first_family"].ne(non_kin["second_family"]).all()


relations = st.lists(st.sampled_from(["fs", "fd", "ms", "sibs"]), min_size=1, max_size=4)
families = st.lists(
    st.tuples(st.sampled_from(["x", "x", "y", "z", ""]), relations), min_size=10, max_size=24
)


def album(families):
    """With repeats where a family has a relation twice, and sisters from one photograph."""
    seconds = {"fs": "MID2/P1", "fd": "MID3/P2", "ms": "MID4/P3", "sibs": "MID5/P0"}
    rows = [
        (f"F{n:04}/MID1/P0{n}_face0.jpg", f"F{n:04}/{seconds[tag]}{n}_face1.jpg", tag, group)
        for n, (group, tags) in enumerate(families)
        for tag in tags
    ]
    return pd.DataFrame(rows, columns=["first", "second", "relation", "group"])


@settings(max_examples=15)
@given(families, st.sampled_from(["pairs", "folds", "test"]))
def test_in_a_users_own_lists(tmp_path_factory, families, form):
    folder, kin = tmp_path_factory.mktemp("album"), album(families)
    number = kin["first"].str[1:5].astype(int)
    lists = {
        "pairs": {"pairs": kin},
        "folds": {"pairs": kin.assign(fold=number % 4)},
        "test": {"validation": kin[number < 4], "test": kin[number >= 4]},
    }[form]
    for role, table in lists.items():
        table.to_csv(folder / f"{role}.csv")
    lines = [f'{role} = "{role}.csv"' for role in lists]
    (folder / "album.toml").write_text("\n".join(["[lists]", *lines]))
    listed = [*lists.values()][-1].assign(companions="")
    assert_accounted_for(Dataset.from_lists(str(folder / "album.toml"), None), listed)


@pytest.mark.parametrize("protocol", registry.built_in("protocol"))
@settings(max_examples=2)
@given(seed=st.integers(0, 99))
def test_in_every_protocol(tmp_path_factory, protocol, seed):
    """The lists that a protocol draws from lose random rows, which leaves lone families."""
    root = helpers.write_every_dataset(tmp_path_factory.mktemp("data"))
    random = np.random.RandomState(seed)
    for file in root.rglob("*.txt"):
        lines = file.read_text().splitlines()
        file.write_text("\n".join(line for line in lines if random.rand() < 0.6))
    dataset, listed = Dataset.from_lists(protocol, root), None
    if "test" in dataset.root.lists and len(dataset.splits) == 1:
        listed = kinbench.read_pairs(dataset.root.lists["test"].path).query("label")
    assert_accounted_for(dataset, listed)


@given(families, st.integers(0, 9))
def test_drawing_non_kin_keeps_every_pair_and_the_closest_match(families, seed):
    kin = kinbench.pair_table(album(families).assign(label=True))
    pairs = kinbench.with_non_kin(kin, seed=seed)
    assert pairs[: len(kin)].equals(kin)
    drawn = pairs[len(kin) :].reset_index(drop=True)
    assert drawn["first"].equals(kin["first"]) and not drawn["label"].any()
    has_company = kin.groupby("group")["first_family"].transform("nunique") > 1
    assert drawn["group"].eq(drawn["second_group"])[has_company].all()


def write_album(folder, kin, toml='[lists]\npairs = "pairs.csv"', under="."):
    for seed, name in enumerate(sorted({*kin.iloc[:, 0], *kin.iloc[:, 1]})):
        write_image(folder / under / (name if name.endswith(".jpg") else f"{name}/a.jpg"), seed)
    kin.to_csv(folder / "pairs.csv", index=False)
    (folder / "album.toml").write_text(toml)
    return folder / "album.toml"


def test_ten_families_are_enough_even_with_no_controlled_pair(tmp_path):
    toml = write_album(tmp_path, album([("xy"[n % 2], ["fs", "ms"]) for n in range(10)]))
    words = [f"--{key}={value}" for key, value in TINY.items()]
    words += ["--method=cosine", "--method=kfc-debias", "--set=steps=2", f"--out={tmp_path}/runs"]
    assert "leaves out 20 kin pairs" in in_process("run", "--protocol", toml, *words)
    for result in json.loads(in_process("run", "--protocol", toml, *words, "--json")):
        assert [view["kin_pairs"] for view in result["views"].values()] == [20, 0]
        kinbench.submit(result["folder"], tmp_path / "board")
    assert not any(each.problem for each in kinbench.verify(tmp_path / "board"))
    assert kinbench.leaderboard(tmp_path / "board", format="html", out=tmp_path / "site").exists()


def test_kaggles_list_is_a_pairs_list(tmp_path):
    kin = pd.DataFrame({f"p{mid}": [f"F{n:04}/MID{mid}" for n in range(10)] for mid in (1, 2)})
    toml = write_album(tmp_path, kin, under="train")
    [result] = kinbench.run(toml, "cosine", out=tmp_path / "runs", **TINY)
    assert (result.views.published.pairs, result.views.controlled.kin_pairs) == (20, 10)


def test_a_protocol_takes_its_columns_from_the_toml_file_or_the_command(tmp_path):
    kin = album([("xy"[n // 10], ["fs"]) for n in range(20)]).rename(columns={"group": "origin"})
    toml = write_album(tmp_path, kin, '[lists]\npairs = "pairs.csv"\n[columns]\ngroup = 4')
    options = {"out": tmp_path / "runs", **TINY}
    assert list(kinbench.run(toml, "cosine", **options)[0].views.published.by_group) == ["x", "y"]
    [result] = kinbench.run(toml, "cosine", columns={"group": ""}, **options)
    assert not result.views.published.by_group and "--column group=" in result.provenance.command


@pytest.mark.parametrize("name", ["F0021/MID1/P00211_face0.jpg", "F0022/MID2/P00222_face0.jpg"])
def test_a_test_image_that_copies_a_validation_image_is_refused(root, name):
    shutil.copy(root / "Validation/val-faces" / name, root / "Test/test-faces/face311.jpg")
    with pytest.raises(
        KinbenchError, match=f"validation and test.*face311.jpg is a copy of .*{name}"
    ):
        Dataset.open("fiw", root)


def test_a_run_that_could_not_open_its_scores_is_refused_before_it_starts(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr("kinbench.runs.job.MAX_TABLE_ROWS", 255)
    with pytest.raises(KinbenchError, match="would score 256 pairs"):
        run()
    assert not (tmp_path / "runs").exists()
