import os
from pathlib import Path

import pytest
import torch

from workloads import RFIW_FACES, write_faces

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
FIGURES = []


@pytest.fixture(autouse=True)
def _own_cache(request, tmp_path, monkeypatch):
    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path / "cache"))
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return write_faces(tmp_path_factory.mktemp("faces"), RFIW_FACES)


@pytest.fixture
def buffalo_s():
    folder = Path(os.environ.get("KINBENCH_DATA", "."), "models/buffalo_s")
    if not (folder / "w600k_mbf.onnx").exists():
        pytest.skip("needs models/buffalo_s in KINBENCH_DATA")
    return folder


@pytest.fixture
def record(request, benchmark):
    """Keeps a figure for the summary, and for --benchmark-json."""

    def keep(title, value):
        benchmark.extra_info[title] = value
        FIGURES.append((request.node.name, title, value))

    return keep


def pytest_terminal_summary(terminalreporter):
    if FIGURES:
        terminalreporter.section("beside the baselines")
    for name, title, value in FIGURES:
        terminalreporter.line(f"{name:<48}{title:<44}{value:>12,.2f}")
