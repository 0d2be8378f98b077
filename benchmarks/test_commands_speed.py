import pytest

from helpers import cli


@pytest.mark.parametrize("command", ["--help", "list", "check kfc-adversarial"])
def test_command(benchmark, command):
    benchmark.pedantic(cli, command.split(), rounds=3)


def test_the_demo_from_an_empty_cache(benchmark, tmp_path):
    benchmark.pedantic(cli, ["run", "--device", "cpu", "--out", tmp_path])


def test_repeating_a_finished_run(benchmark, tmp_path):
    words = ["run", "--method", "teamcnu", "--out", tmp_path]
    benchmark.pedantic(cli, words, rounds=3, warmup_rounds=1)
