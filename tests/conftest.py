import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import kinbench
from boards import AWKWARD, made_up_run
from helpers import TINY, skip_plots, write_teamcnu
from kinbench.report.plots import plots_of
from kinbench.report.projection import project

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
REAL_DATA = os.environ.get("KINBENCH_DATA")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test sees the user's cache, data or model packs, and none can reach the hub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KINBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("KINBENCH_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("needs KINBENCH_DATA")
    return Path(REAL_DATA)


@pytest.fixture(scope="session")
def buffalo_s(real_data):
    if not (real_data / "models/buffalo_s").is_dir():
        pytest.skip("needs models/buffalo_s in KINBENCH_DATA")
    return real_data / "models/buffalo_s"


@pytest.fixture(scope="session", autouse=True)
def _without_plots():
    """Drawing is most of a small run's time. The `plots` fixture brings it back."""
    with pytest.MonkeyPatch.context() as patch:
        skip_plots(patch)
        yield


@pytest.fixture
def plots(monkeypatch):
    monkeypatch.setattr("kinbench.report.html.plots_of", plots_of)
    monkeypatch.setattr("kinbench.runs.folds.project", project)


@pytest.fixture(scope="session")
def demo_runs(tmp_path_factory, worker_id):
    """Each baseline on the demo, run when it is first asked for. Parallel workers share them."""
    out = tmp_path_factory.getbasetemp() / ("demo" if worker_id == "master" else "../demo")

    class Runs(dict):
        def __missing__(self, method):
            self[method] = kinbench.run(method=method, out=out, device="cpu")[0]
            return self[method]

    return Runs()


@pytest.fixture
def root(tmp_path):
    return write_teamcnu(tmp_path / "data")


@pytest.fixture
def run(root, tmp_path):
    def on_made_up_fiw(method="teamcnu", protocol="fiw", **options):
        return kinbench.run(
            protocol, method, **{"data": root, "out": tmp_path / "runs", **TINY, **options}
        )

    return on_made_up_fiw


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("lists") / "pairs.csv"

    def write_and_read(text, **options):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return kinbench.read_pairs(file, **options)

    return write_and_read


@pytest.fixture(scope="session")
def made_up(demo_runs, tmp_path_factory):
    """The seeds of three methods: the best, one that wrongs African pairs, and a weak one."""

    def run(name, skill, **options):
        return made_up_run(
            demo_runs["cosine"], tmp_path_factory.mktemp(name), name, skill, **options
        )

    links = {
        "paper": "A Paper",
        "url": "https://example.org/paper",
        "source": "javascript:alert(1)",
    }
    return {
        "strong": [run("strong", 3, seed=n, summary="<b>Strong</b>.", **links) for n in (0, 1)],
        "unfair": [run("unfair", 2.5, wronged="African")],
        "weak": [run("weak", 0.5)],
    }


@pytest.fixture(scope="session")
def made_up_board(made_up, tmp_path_factory):
    """Those methods, and the weak one again under each awkward name."""
    folder = tmp_path_factory.mktemp("board")
    for run in (run for seeds in made_up.values() for run in seeds):
        kinbench.submit(run, folder)
    for name in AWKWARD:
        kinbench.submit(made_up["weak"][0], folder, name=name)
    return folder
