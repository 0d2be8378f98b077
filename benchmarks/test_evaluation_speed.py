import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import paper_procedure
from kinbench.engine.device import Device
from workloads import CPU_PRECISIONS, RFIW_PAIRS, pairs_over, scorer, seconds, stored


def matrix_rate(dtype):
    """In FLOP/s, the better of a large matrix product and the same product as a convolution."""
    matrix = torch.randn(2048, 2048).to(dtype)
    maps = matrix.view(2, 32, 32, 2048).permute(0, 3, 1, 2)
    products = (lambda: matrix @ matrix, lambda: torch.conv2d(maps, matrix[..., None, None]))
    return 2 * 2048**3 / min(seconds(product, 10) for product in products)


@pytest.mark.parametrize(
    "where, precision",
    [
        *(("cpu", precision) for precision in CPU_PRECISIONS),
        pytest.param("cuda", "auto", marks=pytest.mark.gpu),
    ],
)
def test_rfiw_with_iresnet100(benchmark, record, files, where, precision):
    """From JPEG files and an empty cache to scores."""
    pairs, device = pairs_over(files, RFIW_PAIRS), Device.choose(where, precision)
    network, sample = paper_procedure.IResNet100().eval().to(where), 100 if where == "cpu" else 2000
    paper_procedure.evaluate(network, pairs[:25], where)
    per_pair = seconds(lambda: paper_procedure.evaluate(network, pairs[:sample], where)) / sample
    ours = scorer("cosine", "random:iresnet100", stored(files[:256], device))
    ours.encode(np.arange(device.encoding_batch(112)))

    def evaluate():
        ours.faces = stored(files, device)
        ours.score(pairs)

    benchmark.pedantic(evaluate)
    taken = benchmark.stats["min"]
    record("papers' procedure, pairs a second", 1 / per_pair)
    record("kinbench, faces a second", len(files) / taken)
    record("times faster", per_pair * len(pairs) / taken)
    if where == "cpu":
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, 112, 112))
        rate = matrix_rate(device.dtype)
        record(f"matrix rate in {device.precision}, GFLOP/s", rate / 1e9)
        record(
            "plain convolutions' work, percent of it",
            100 * counter.get_total_flops() * len(files) / taken / rate,
        )


@pytest.mark.parametrize("precision", CPU_PRECISIONS)
def test_buffalo_s_beside_onnxruntime(benchmark, record, files, buffalo_s, precision):
    import onnxruntime

    model = buffalo_s / "w600k_mbf.onnx"
    ours = scorer("cosine", str(model), stored(files[:640], Device.choose("cpu", precision)))
    benchmark.pedantic(ours.encode, [np.arange(640)], rounds=3, warmup_rounds=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(model, options)
    name, pixels = session.get_inputs()[0].name, torch.randn(128, 3, 112, 112)
    theirs = min(
        seconds(lambda b=batch: [session.run(None, {name: x.numpy()}) for x in pixels.split(b)], 2)
        for batch in (1, 8, 32)
    )
    record("onnxruntime at its best batch, faces a second", len(pixels) / theirs)
    record("kinbench, faces a second", 640 / benchmark.stats["min"])


def test_ten_times_the_faces_and_pairs(benchmark, record, files):
    def evaluate(part, count):
        pairs = pairs_over(part, count)
        return lambda: scorer("cosine", "random:tiny", stored(part, Device.choose("cpu"))).score(
            pairs
        )

    evaluate(files[-20:], 100)()
    small = seconds(evaluate(files[4700:5170], 100_000))
    benchmark.pedantic(evaluate(files[:4700], 1_000_000))
    record("times the time, for ten times the work", benchmark.stats["min"] / small)
