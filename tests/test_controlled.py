"""No rule that sees only the list, or only the images' borders, may pass for a method."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from PIL import Image

import kinbench
from helpers import TINY, plugin, write_every_dataset
from kinbench import RunsFailed, pair_table, with_non_kin
from kinbench.data.controlled import FAMILY_CAP, controlled_pairs, left_out, matched_pairs
from kinbench.runs.dataset import Dataset
from kinbench.stats.controls import controls_of

PATHS = {
    "FIW": "F{family:04}/MID{member}/P{family}{member}{photo:02}_face0.jpg",
    "Family101": "Family101_150x120/{family}/{member}/{photo}.jpg",
    "own": "album/{family}-{member}-{photo}.jpg",
}
family_lists = st.lists(
    st.tuples(st.sampled_from(list(PATHS)), st.sampled_from("xy"), st.sampled_from([1, 2, 3, 12])),
    min_size=6,
    max_size=30,
)


def kin_of(families, start=0):
    """Each family has a dataset, a group, and so many photographs of two parents and a son."""
    rows = [
        (
            PATHS[source].format(family=family, member=parent, photo=a),
            PATHS[source].format(family=family, member=3, photo=b),
            *(tag, group, str(family), str(family), source),
        )
        for family, (source, group, photos) in enumerate(families, start)
        for parent, tag in ((1, "fs"), (2, "ms"))
        for a, b in product(range(photos), repeat=2)
    ]
    columns = ["first", "second", "relation", "group", "first_family", "second_family", "source"]
    return pair_table(pd.DataFrame(rows, columns=columns).assign(label=True))


@given(family_lists)
def test_non_kin_pairs_permute_the_faces_of_their_cell(families):
    kin = kin_of(families)
    pairs = controlled_pairs(pd.concat([kin, kin.iloc[:3]]))
    kept, non_kin = pairs[pairs["label"]], pairs[~pairs["label"]]
    assert not kept.duplicated(["first", "second"]).any()
    assert (kept["first_family"].value_counts() <= FAMILY_CAP).all()
    assert non_kin["first_family"].ne(non_kin["second_family"]).all()
    for side in ("first", "second"):
        faces = [side, "relation", "group", "source"]
        assert Counter(kept[faces].itertuples(False)) == Counter(non_kin[faces].itertuples(False))
    shared = kin.groupby(["group", "source"])["first_family"].transform("nunique") > 1
    assert set(kept["first_family"]) == set(kin["first_family"][shared])


@given(family_lists, family_lists)
def test_every_control_that_reads_only_the_list_gets_half(validation, test):
    folds = [tuple(map(controlled_pairs, (kin_of(validation), kin_of(test, 100))))]
    if all(map(len, folds[0])):
        accuracies = {each.accuracy.value for each in controls_of(folds).values()}
        assert accuracies == {0.5, None}


@pytest.mark.parametrize("seed", range(4))
def test_a_matched_view_closes_the_shortcuts_of_a_list_that_mixes_datasets(seed):
    random = np.random.RandomState(seed)

    def listed(start):
        drawn = (random.choice(each, 400) for each in (list(PATHS), ["x", "y"], [1, 2, 3, 5]))
        pairs = with_non_kin(kin_of(zip(*drawn, strict=True), start), match=["relation"])
        # As in KinFaceW, some faces are in far more non-kin pairs than others.
        hubs = pairs[~pairs["label"]].head(40).sample(len(pairs) // 6, replace=True, random_state=0)
        rows = pairs.index[~pairs["label"]][-len(hubs) :]
        moved = ["second", "second_family", "second_group"]
        pairs.loc[rows, moved] = hubs[moved].to_numpy()
        return pairs

    lists = listed(0), listed(1000)
    before, after = (controls_of([each]) for each in (lists, tuple(map(matched_pairs, lists))))
    assert min(before[name].accuracy.value for name in ("same_source", "one_face")) > 0.6
    assert max(each.accuracy.value or 0 for each in after.values()) <= 0.52


def test_a_large_family_gives_fifty_pairs_spread_over_its_people():
    kin = kin_of([("FIW", "x", 12), *[("FIW", "x", 3)] * 4])
    kin = kin[~(kin["first_family"].eq("0") & kin["relation"].eq("ms")) | (kin.index % 144 < 10)]
    kept = controlled_pairs(kin).query("label")
    own = kept.query("first_family == '0'")["relation"].value_counts()
    # It would give 40 and 10, and the others have only 36 partners for the first kind.
    assert own.to_dict() == {"fs": 36, "ms": 10}
    assert left_out(kin.assign(fold=0), len(kept)) == {
        "same_photograph": 0,
        "repeated": 0,
        "large_family": 144 + 10 - 50,
        "no_partner": 4,
    }


def test_pairs_from_one_photograph_are_left_out():
    kin = kin_of([("FIW", "x", 2)] * 3)
    kin.loc[0, "second"] = kin.loc[0, "first"].replace("MID1", "MID3").replace("face0", "face1")
    assert set(kin["second"]) - set(controlled_pairs(kin)["second"]) == {kin.loc[0, "second"]}


def album(folder, family_shows_in):
    """Relatives share a colour at the border or at the centre. The rest is chance."""
    random, rows = np.random.RandomState(0), []
    for family in range(150):
        shared = random.randint(0, 256, 3)
        for member in "ab":
            colours = {"border": random.randint(0, 256, 3), "centre": random.randint(0, 256, 3)}
            colours[family_shows_in] = shared
            image = Image.new("RGB", (112, 112), tuple(colours["border"]))
            image.paste(tuple(colours["centre"]), (12, 12, 100, 112))
            image.save(folder / f"{family}{member}.png")
        rows.append(f"{family}a.png,{family}b.png,1")
    (folder / "pairs.csv").write_text("\n".join(["first,second,label", *rows]))
    (folder / "album.toml").write_text('[lists]\npairs = "pairs.csv"')
    return folder / "album.toml"


@pytest.mark.parametrize(("place", "accuracy"), [("border", 1), ("centre", 0.5)])
def test_the_context_control_sees_the_border_and_not_the_face(tmp_path, place, accuracy):
    toml = album(tmp_path, place)
    [result] = kinbench.run(toml, "cosine", out=tmp_path / "runs", **TINY)
    for controls in (
        result.views.controlled.controls,
        kinbench.audit(protocol=toml).controlled_controls,
    ):
        assert controls["context"].accuracy.value == pytest.approx(accuracy, abs=0.08)
    kinbench.submit(result, tmp_path / "board")
    strongest = "context" if place == "border" else "mean colour"
    assert f"strongest control, {strongest}," in kinbench.leaderboard(tmp_path / "board")


COUNTING = """
def score(self, first, second):
    seen = self.__dict__.setdefault("seen", collections.Counter())
    seen.update(keys := second.sum(1).round(decimals=3).tolist())
    return torch.tensor([1 / seen[key] for key in keys])
"""
REMEMBERING = """
def score(self, first, second):
    answers = self.__dict__.setdefault("answers", {})
    keys = (first + 2 * second).sum(1).round(decimals=3).tolist()
    return torch.tensor([answers.setdefault(key, float(len(answers))) for key in keys])
"""
ACROSS_PAIRS = "def score(self, a, b): return (a - a.mean(0)).square().sum(1) + b[:, 0]"
ACROSS_FACES = "def encode(self, faces): return faces.float().flatten(1) - faces.float().mean()"


@pytest.mark.parametrize("body", [COUNTING, REMEMBERING, ACROSS_PAIRS, ACROSS_FACES])
def test_a_method_whose_scores_depend_on_the_other_pairs_fails(run, tmp_path, body):
    body = body.replace("collections", "__import__('collections')")
    with pytest.raises(RunsFailed, match="scored differently when scored again, alone"):
        run(plugin(tmp_path, body, base="Cosine"))
    assert not list(tmp_path.rglob("result.json"))


@pytest.mark.parametrize("protocol", ["kinrace-cv", "fiw-cv"])
def test_cross_validation_tests_each_named_family_once(tmp_path, protocol):
    dataset = Dataset.open(protocol, write_every_dataset(tmp_path))
    tested = [split.test.query("label") for split in dataset.splits]
    families = pd.concat(each.drop_duplicates("first_family") for each in tested)["first_family"]
    assert sorted(families) == [f"F{number:04}" for number in (*range(1, 13), *range(21, 29))]
    for split, kin in zip(dataset.splits, tested, strict=True):
        assert kin.groupby("group")["first_family"].nunique().tolist() == [2, 2]
        others = pd.concat([split.train, split.select, split.validation])
        assert not {*others["first_family"], *others["second_family"]} & set(kin["first_family"])


def test_races_from_a_stand_in_list_are_marked_model_labelled(tmp_path):
    root = write_every_dataset(tmp_path / "data")
    [result] = kinbench.run("kinrace-cv", "cosine", data=root, out=tmp_path, **TINY)
    kinbench.submit(result, tmp_path / "board")
    texts = [kinbench.leaderboard(tmp_path / "board", format=each) for each in ("latex", "csv")]
    texts += [(result.folder / name).read_text() for name in ("report.html", "result.json")]
    assert all("model-labelled" in text for text in texts)
