import numpy as np
import pytest
import torch

import paper_procedure
from kinbench.engine.device import Device
from workloads import RFIW_PAIRS, pairs_over, scorer, seconds, stored


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_rfiw_with_iresnet100(benchmark, record, files, where):
    """From JPEG files and an empty cache to scores. A CPU does a twentieth of the work."""
    part = 20 if where == "cpu" else 1
    files = files[: len(files) // part]
    pairs, device = pairs_over(files, RFIW_PAIRS // part), Device.choose(where)
    network, sample = paper_procedure.IResNet100().eval().to(where), 50 if where == "cpu" else 2000
    paper_procedure.evaluate(network, pairs[:25], where)
    per_pair = seconds(lambda: paper_procedure.evaluate(network, pairs[:sample], where)) / sample
    ours = scorer("cosine", "random:iresnet100", stored(files[: 256 // part], device))
    ours.encode(np.arange(min(ours.batch, len(ours.faces.store))))

    def evaluate():
        ours.faces = stored(files, device)
        ours.score(pairs)

    benchmark.pedantic(evaluate)
    taken = benchmark.stats["min"]
    record("papers' procedure, pairs a second", 1 / per_pair)
    record("kinbench, faces a second", len(files) / taken)
    record("times faster", per_pair * len(pairs) / taken)


def beside_onnxruntime(benchmark, record, model, files):
    """The two take turns, so that a busy machine slows both alike."""
    import onnxruntime

    ours = scorer("cosine", str(model), stored(files, Device.choose("cpu")))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(model, options)
    name, pixels = session.get_inputs()[0].name, torch.randn(len(files), 3, 112, 112)
    theirs = []

    def time_onnxruntime():
        for batches in map(pixels.split, (1, 8, 32)):
            theirs.append(
                seconds(lambda b=batches: [session.run(None, {name: x.numpy()}) for x in b])
            )

    benchmark.pedantic(lambda: ours.encode(np.arange(len(files))), setup=time_onnxruntime, rounds=2)
    record("onnxruntime at its best batch, faces a second", len(files) / min(theirs))
    record("kinbench, faces a second", len(files) / benchmark.stats["min"])


def test_buffalo_s_beside_onnxruntime(benchmark, record, files, buffalo_s):
    beside_onnxruntime(benchmark, record, buffalo_s / "w600k_mbf.onnx", files[:256])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_iresnet100_beside_onnxruntime(benchmark, record, files, tmp_path):
    network = paper_procedure.IResNet100().eval()
    torch.onnx.export(
        torch.nn.Sequential(network.trunk, network.head).eval(),
        (torch.zeros(1, 3, 112, 112),),
        tmp_path / "iresnet100.onnx",
        input_names=["faces"],
        dynamic_axes={"faces": {0: "batch"}},
        dynamo=False,
    )
    beside_onnxruntime(benchmark, record, tmp_path / "iresnet100.onnx", files[:64])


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
