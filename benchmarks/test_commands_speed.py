"""Every command that reads data, on a small and a large protocol, and those that read none."""

import pytest

import kinbench
from helpers import TINY, cli
from workloads import seconds, write_protocol

SIZES = {"small": (600, 6000), "large": (20_000, 600_000)}


@pytest.mark.parametrize("command", ["--help", "list", "check kfc-adversarial"])
def test_command(benchmark, command):
    benchmark.pedantic(cli, command.split(), rounds=3)


def test_new(benchmark, tmp_path):
    benchmark.pedantic(cli, ["new", "mine", "--out", tmp_path])


def test_the_demo_from_an_empty_cache(benchmark, tmp_path):
    benchmark.pedantic(cli, ["run", "--device", "cpu", "--out", tmp_path])


def test_repeating_a_finished_run(benchmark, tmp_path):
    words = ["run", "--method", "teamcnu", "--out", tmp_path]
    benchmark.pedantic(cli, words, rounds=3, warmup_rounds=1)


def test_cosine_on_fiw(benchmark, record, buffalo_s, tmp_path):
    words = ["run", "--protocol=fiw", "--method=cosine", "--backbone", buffalo_s, "--out", tmp_path]
    record("from an empty cache, seconds", seconds(lambda: cli(*words)))
    benchmark.pedantic(cli, words, rounds=3)
    record("repeated, seconds", benchmark.stats["min"])


def from_the_shell(command, *values, **options):
    cli(*command.split(), *values, *(f"--{key}={value}" for key, value in options.items()))


def from_python(command, *values, **options):
    function = kinbench
    for word in command.split():
        function = getattr(function, word)
    function(*values, **options)


@pytest.fixture(scope="module", params=SIZES)
def protocol(request, tmp_path_factory):
    return write_protocol(tmp_path_factory.mktemp(request.param), *SIZES[request.param])


@pytest.mark.parametrize("call", [from_the_shell, from_python])
def test_every_command(benchmark, record, protocol, call, tmp_path):
    """With the tiny backbone, so that the harness's own time shows."""
    runs, board = tmp_path / "runs", tmp_path / "board"
    scores = {role: protocol.with_name(f"{role}.csv") for role in ("validation", "test")}

    def timed(command, *values, title=None, **options):
        record(f"{title or command}, seconds", seconds(lambda: call(command, *values, **options)))

    def in_turn():
        timed("data check", protocol=protocol)
        timed("data prepare", protocol=protocol, align="never")
        timed("audit", protocol=protocol)
        for title in ("cosine", "teamcnu", "teamcnu again"):
            options = {"protocol": protocol, "method": title.split()[0], "out": runs}
            timed("run", title=f"run {title}", **options, **TINY)
        timed("score", **scores)
        cosine, teamcnu = sorted(runs.glob("*/*"))
        timed("compare", cosine, teamcnu)
        kinbench.submit(cosine, board)
        timed("submit", teamcnu, leaderboard=board)
        timed("verify", board)
        timed("leaderboard", board, format="html", out=tmp_path / "site")

    benchmark.pedantic(in_turn)


def test_reading_600_000_pairs(benchmark, tmp_path):
    write_protocol(tmp_path, 20_100, 1_800_000)
    pairs = benchmark.pedantic(
        kinbench.read_pairs, [tmp_path / "test.csv"], {"scored": True}, rounds=3
    )
    assert len(pairs) == 600_000
