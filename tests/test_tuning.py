"""Test-blind runs, studies, and selection under the quick budget."""

import json
import shlex
import shutil

import pytest

import kinbench
from helpers import TINY, in_process, plugin, write_kinrace
from kinbench import KinbenchError, Study
from kinbench.data.controlled import controlled_pairs
from kinbench.engine import checkpoints
from kinbench.engine.frozen import FrozenOutputs
from kinbench.runs import search
from kinbench.runs.dataset import Dataset
from kinbench.runs.study import Trial
from kinbench.stats.roc import Roc

SHORT = {"steps": 4}


@pytest.fixture
def root(tmp_path):
    return write_kinrace(tmp_path / "data")


@pytest.fixture
def tune(root, tmp_path):
    def on_made_up_kinrace(trials, method="teamcnu", protocol="kinrace", **options):
        usual = {"data": root, "out": tmp_path / "runs", "settings": SHORT, **TINY}
        return kinbench.tune(protocol, method, trials, **usual | options)

    return on_made_up_kinrace


def test_validation_only_needs_no_test_image_and_trains_the_same_model(run, root, tmp_path):
    [full] = run(protocol="kinrace", settings=SHORT)
    shutil.rmtree(root / "Test")
    [blind] = run(protocol="kinrace", settings=SHORT, validation_only=True)
    scores = kinbench.read_scores(blind)
    assert scores["first"].str.startswith("Validation").all()
    assert blind.views.controlled.threshold == pytest.approx(full.views.controlled.threshold)
    assert list(full.folder.parent.glob("teamcnu-seed*")) == [full.folder]
    assert blind.standing == "custom lists, validation only"
    printed = in_process(*shlex.split(blind.provenance.command)[1:], "--out", tmp_path / "runs")
    assert "VALIDATION ONLY" in printed and "arXiv" not in printed
    with pytest.raises(KinbenchError, match="no test figures"):
        kinbench.submit(blind, tmp_path / "board")


def test_a_protocol_with_folds_has_no_pairs_to_tune_on(tune):
    with pytest.raises(KinbenchError, match="each of its validation pairs is a test pair"):
        tune(2, protocol="kinrace-cv")


def test_the_best_trial_is_tested_and_its_entry_counts_the_trials(tune, root, tmp_path):
    (root / "Test").rename(tmp_path / "hidden")
    study = tune(3, settings=SHORT | {"temperature": 0.1})
    assert [list(each.settings) for each in study.trials] == [["lr", "head_lr"]] * 3
    assert study.trials[0].settings["lr"] == 3e-3 and 1e-6 <= study.trials[1].settings["lr"] <= 3e-4
    assert study.best.validation == max(each.validation for each in study.trials)

    (tmp_path / "hidden").rename(root / "Test")
    words = [*shlex.split(study.command)[1:], "--out", tmp_path / "runs", "--json"]
    [printed] = json.loads(in_process(*words))
    result = kinbench.Result.read(printed["folder"])
    assert (result.protocol, result.trials, result.validation_only) == ("kinrace", 3, False)
    assert result.provenance.settings == SHORT | {"temperature": 0.1} | study.best.settings
    pairs = kinbench.read_scores(result).query("role == 'validation' and view == 'controlled'")
    auc = Roc.of(pairs["label"].to_numpy(), pairs["score"].to_numpy()).auc
    assert auc == pytest.approx(study.best.validation)
    kinbench.submit(result, tmp_path / "board")
    assert kinbench.verify(tmp_path / "board")[0].problem is None
    assert " | 3 |\n" in kinbench.leaderboard(tmp_path / "board", format="markdown")

    lists = "data_files/aligned_dataset/mixed_dataset/mixed_dataset"
    swapped = f'[lists]\nvalidation = "{lists}_test_cross.txt"\ntest = "{lists}_val_cross.txt"'
    (root / "swapped.toml").write_text(swapped)
    with pytest.raises(KinbenchError, match="Leak: 8 families are in both the validation pairs"):
        kinbench.run(root / "swapped.toml", tuned=study)


def outcomes(study):
    return [each.model_dump(exclude={"seconds"}) for each in study.trials]


def test_an_interrupted_study_resumes_and_grows_as_an_unbroken_one(tune, tmp_path, monkeypatch):
    unbroken, saves = tune(3, out=tmp_path / "unbroken"), []

    def save_and_stop(*arguments, save=checkpoints.save):
        save(*arguments)
        saves.append(1)
        if len(saves) == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        tune(2, checkpoint_seconds=0)
    [folder] = tmp_path.glob("runs/kinrace/study-*")
    assert [each.state for each in Study.read(folder).trials] == ["complete", "running"]
    assert outcomes(tune(3)) == outcomes(unbroken)


def test_a_trial_that_falls_behind_is_pruned_and_one_that_fails_stops_nothing(tune, tmp_path):
    body = """\
ranges = {"pairs": [2, 3]}
def loss(self, batch): return super().loss(batch) * (torch.nan if self.config.pairs == 2 else 1)"""
    study = tune(1, method := plugin(tmp_path, body))
    ahead = {"state": "complete", "validation": 1.0, "curve": [1.0] * 4}
    study.trials = [Trial(number=n, settings={"pairs": 9}, **ahead) for n in range(3)]
    study.save()
    later = {each.settings["pairs"]: each for each in tune(9, method).trials[3:]}
    assert (later[3].state, len(later[3].curve), later[3].validation) == ("pruned", 1, None)
    assert later[2].state == "failed" and "diverged" in later[2].problem and len(later) == 2
    with pytest.raises(KinbenchError, match="If you trust it, add --method"):
        kinbench.run(tuned=study.folder)


def test_a_trial_is_judged_only_in_its_last_stage(tune, monkeypatch):
    """SupCon-fusion's classifier is still random when its first stage ends."""
    watched = []
    monkeypatch.setattr(search, "stop_if_behind", lambda _, curve: watched.append(curve))
    study = tune(1, "supcon-fusion", settings={"steps": 8})
    [log] = study.folder.glob("*/*/log.jsonl")
    lines = map(json.loads, log.read_text().splitlines())
    curve = [line["auc"] for line in lines if line["stage"] == 2]
    assert study.best.curve == curve
    assert watched == [curve[:1], curve[:2], curve[:3]]


def test_the_search_closes_in_on_a_peak(tune):
    study, ranges = tune(1, "faircal", settings={}), {"x": kinbench.Range(0.0, 1.0)}
    study.trials = []
    for number in range(30):
        settings = search.next_settings(study, ranges)
        value = 1 - abs(settings["x"] - 0.8)
        study.trials.append(
            Trial(number=number, settings=settings, state="complete", validation=value)
        )
    assert sum(each.validation > 0.85 for each in study.trials[15:]) > 8


def test_the_command_prints_the_trials_from_workers(root, tmp_path):
    words = ["tune", "--protocol=kinrace", "--method=faircal", "--trials=1", "--executor=local"]
    words += [f"--{key}={value}" for key, value in (TINY | {"data": root, "out": tmp_path}).items()]
    printed = json.loads(in_process(*words, "--json"))
    assert printed["trials"] == [printed["best"]] and printed["best"]["settings"] == {
        "clusters": 100
    }
    assert "kinbench run --tuned" in in_process(*words)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ranges = {}", "nothing to search"),
        ("ranges = {'rate': [1]}", "not in its Config"),
        ("ranges = {'lr': (1, 2)}", "must be a kinbench.Range or a list"),
        ("ranges = {'lr': kinbench.Range(2, 1)}", "low < high"),
    ],
)
def test_bad_ranges_are_named(tune, tmp_path, body, message):
    with pytest.raises(KinbenchError, match=message):
        tune(2, plugin(tmp_path, body))


def test_quick_selects_in_the_controlled_view_and_the_untrained_model_may_win(
    run, root, tmp_path, monkeypatch
):
    def falling(pairs, _):
        seen.append(len(pairs))
        return 1 / len(seen), 0.5, 0.0

    monkeypatch.setattr("kinbench.engine.trainer.validation_summary", falling)
    listing = next(root.rglob("*_val_choose_cross.txt"))
    listing.write_bytes(listing.read_bytes().partition(b"\n")[2])
    select = Dataset.open("kinrace", root).splits[0].select
    seen = []
    [paper] = run("vuvko", "kinrace", settings=SHORT, budget="paper")
    assert (set(seen), paper.training.selected_step) == ({len(select)}, 4)
    seen = []
    quick, cosine = run(["vuvko", "cosine"], "kinrace", settings=SHORT)
    assert set(seen) == {len(controlled_pairs(select))} != {len(select)}
    assert kinbench.read_scores(quick).equals(kinbench.read_scores(cosine))
    assert "UNTRAINED model was selected" in (quick.folder / "report.html").read_text()
    kinbench.submit(quick, tmp_path / "board")
    assert "‡ Training did not improve" in kinbench.leaderboard(tmp_path / "board")


def test_of_trials_that_the_untrained_model_won_the_best_came_closest():
    trials = [
        Trial(number=number, settings={}, validation=0.7, curve=curve)
        for number, curve in enumerate([[0.5, 0.6], [0.69, 0.6], [0.65]])
    ]
    assert Study.model_construct(trials=trials).best.number == 1


def test_a_result_records_the_summary_and_the_trials_behind_unchanged_defaults(run, tmp_path):
    mine = plugin(tmp_path, '"""Does nothing.\n\nAt all."""\nquick_trials = 5', base="Cosine")
    # A network with no random weights counts as pretrained.
    pixels = plugin(tmp_path, "input_size = 8", name="Pixels", base="torch.nn.Flatten")
    [shipped] = run(mine, "kinrace", backbone=pixels)
    assert (shipped.trials, shipped.about.summary) == (5, "Does nothing.")
    for changed in ({"settings": SHORT}, {"budget": "paper"}, TINY):
        assert run(mine, "kinrace", **{"backbone": pixels} | changed)[0].trials is None


def test_a_search_counts_the_trials_behind_its_defaults_and_a_subclass_only_its_own(run, tmp_path):
    pixels = plugin(tmp_path, "input_size = 8", name="Pixels", base="torch.nn.Flatten")
    where = {"data": tmp_path / "data", "out": tmp_path / "runs", "backbone": pixels}
    study = kinbench.tune("kinrace", "faircal", 3, **TINY | where)
    # Eight trials chose the defaults, and two more settings were tried now.
    assert kinbench.run(tuned=study, **TINY | where)[0].trials == 10
    mine = plugin(tmp_path, "def stages(self): return ()")
    assert run(mine, "kinrace", backbone=pixels)[0].trials is None


def test_a_later_trial_passes_no_face_through_the_frozen_layers_though_they_are_augmented(
    tune, tmp_path, monkeypatch
):
    kept, add = [], FrozenOutputs.add
    monkeypatch.setattr(FrozenOutputs, "add", lambda *each: (kept.append(each[1]), add(*each)))

    def passes(work):
        kept.clear()
        return work(), len(kept)

    options = {"method": "vuvko", "settings": SHORT | {"trained_blocks": 1}}
    _, first = passes(lambda: tune(1, **options, out=tmp_path / "one"))
    study, both = passes(lambda: tune(2, **options))
    assert first == both
    where = {"data": tmp_path / "data", "out": tmp_path / "alone", "validation_only": True}
    [alone], unaugmented = passes(lambda: kinbench.run(tuned=study, **where, **TINY))
    assert alone.views.controlled.auc.value == study.best.validation
    assert unaugmented < first
