"""Runs that are killed, stopped, starved of disk or started twice."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

import kinbench
from forked import CONTEXT, Command
from helpers import in_process, skip_plots, write_kinrace
from kinbench.engine import checkpoints

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and forkserver")
# Two stages, augmentation, a frozen stem and Adam's state: all that resuming must restore.
METHOD, SETTINGS = "supcon-fusion", {"steps": 24, "trained_blocks": 2}
OPTIONS = {"backbone": "random:tiny", "device": "cpu", "align": "never", "checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_kinrace(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def unbroken(root, tmp_path_factory):
    return kinbench.run(
        "kinrace",
        METHOD,
        data=root,
        settings=SETTINGS,
        out=tmp_path_factory.mktemp("runs"),
        **OPTIONS,
    )[0]


def assert_same_run(out, unbroken):
    [folder] = out.glob("kinrace/*")
    assert kinbench.read_scores(folder).equals(kinbench.read_scores(unbroken))
    assert kinbench.Result.read(folder).training.selected_step == unbroken.training.selected_step
    assert not [*folder.rglob(".partial*"), *folder.glob("work")]


def run_and_die(root, scratch, marker, number):
    """Run, and be killed halfway through writing the `number`th file whose name has `marker`."""
    os.environ["KINBENCH_CACHE"] = str(scratch / "cache")
    replace, written = Path.replace, []

    def torn(source, target):
        written.extend([source] * (marker in source.name and source.name.startswith(".partial")))
        if len(written) == number:
            os.truncate(source, source.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(source, target)

    Path.replace = torn
    skip_plots(pytest.MonkeyPatch())
    (scratch / "started").touch()
    kinbench.run("kinrace", METHOD, data=root, settings=SETTINGS, out=scratch / "runs", **OPTIONS)


def started(*arguments):
    # A fork has torch imported already, so that random moments fall in the work itself.
    (arguments[1] / "started").unlink(missing_ok=True)
    (child := CONTEXT.Process(target=run_and_die, args=arguments)).start()
    while not (arguments[1] / "started").exists() and child.is_alive():
        time.sleep(0.002)
    return child


def test_a_kill_in_the_middle_of_any_write_loses_nothing(root, unbroken, tmp_path):
    writes = [
        (".npy", 1),
        (".json", 1),
        ("resume", 1),
        ("resume", 7),
        ("resume", 9),
        ("checkpoint", 1),
        ("auc.parquet", 1),
        ("auc.json", 1),
        ("scores", 1),
        ("result", 1),
    ]
    for marker, number in [*writes, ("never", 1)]:
        (child := started(root, tmp_path, marker, number)).join()
        assert child.exitcode == (0 if marker == "never" else -signal.SIGKILL), marker
    assert_same_run(tmp_path / "runs", unbroken)


def test_kills_at_random_moments_lose_nothing(root, unbroken, tmp_path_factory):
    child = started(root, tmp_path_factory.mktemp("timed"), "never", 1)
    begun = time.monotonic()
    child.join()
    duration, moments, kills = time.monotonic() - begun, random.Random(0), 0
    while kills < 8:
        scratch = tmp_path_factory.mktemp("killed")
        for attempt in range(5):
            child = started(root, scratch, "never", 1)
            child.join(moments.uniform(0, 0.5 * duration) if attempt < 4 else None)
            child.kill()
            child.join()
            kills += child.exitcode == -signal.SIGKILL
        assert child.exitcode == 0
        assert_same_run(scratch / "runs", unbroken)


def command(root, out):
    flags = {"protocol": "kinrace", "method": METHOD, "data": root, "out": out, **OPTIONS}
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    return [
        "run",
        *(f"--{key.replace('_', '-')}={value}" for key, value in flags.items()),
        *settings,
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_cleanly(root, unbroken, tmp_path, number):
    running = Command(*command(root, tmp_path))
    while not list(tmp_path.glob("*/*/work/*/resume*")) and running.process.is_alive():
        time.sleep(0.005)
    os.kill(running.process.pid, number)
    done = running.wait()
    assert done.returncode == 128 + number
    assert "Stopped" in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.rglob(".partial*"))
    kinbench.run("kinrace", METHOD, data=root, settings=SETTINGS, out=tmp_path, **OPTIONS)
    assert_same_run(tmp_path, unbroken)


def test_two_runs_can_share_a_cache_and_a_folder(root, unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path / "cache"))
    running = [Command(*command(root, tmp_path)) for _ in range(2)]
    twins = [each.wait() for each in running]
    assert twins[0].stdout == twins[1].stdout != ""
    assert [twin.returncode for twin in twins] == [0, 0]
    assert_same_run(tmp_path, unbroken)


def test_a_full_disk_corrupts_nothing(root, unbroken, tmp_path, monkeypatch):
    def said_when_full():
        done = Command(*command(root, tmp_path), most_bytes=100_000).wait()
        assert done.returncode and "Traceback" not in done.stderr
        assert not list(tmp_path.rglob(".partial*"))
        return done.stderr

    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path / "cache"))
    # Writes fail past a size: first the face store's, then the checkpoints'.
    said_when_full()
    in_process("data", "prepare", "--protocol=kinrace", f"--data={root}", "--align=never")
    assert "the same command resumes" in said_when_full()
    in_process(*command(root, tmp_path))
    assert_same_run(tmp_path, unbroken)


def test_resuming_does_not_start_again(root, tmp_path, monkeypatch):
    saved_at, save = [], checkpoints.save

    def interrupt_once(path, sections, description):
        save(path, sections, description)
        saved_at.extend([description["progress"]["steps"]] if "progress" in description else [])
        if len(saved_at) == 15:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        kinbench.run("kinrace", METHOD, data=root, settings=SETTINGS, out=tmp_path, **OPTIONS)
    kinbench.run("kinrace", METHOD, data=root, settings=SETTINGS, out=tmp_path, **OPTIONS)
    assert saved_at == list(range(1, 25))
