"""The CPU's fused units and Winograd convolution, against torch's own layers in float64."""

import copy
import gc
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional, grad

from kinbench.backbones import memory, unit, winograd
from kinbench.backbones.architectures import iresnet
from kinbench.backbones.frozen import FrozenStem, for_inference
from kinbench.backbones.fused import through
from kinbench.backbones.layers import Pixels, Residual
from kinbench.backbones.prelu import PReLU


@pytest.fixture(autouse=True)
def _fuse_small_maps(monkeypatch):
    monkeypatch.setattr(unit, "BYTES_PER_THREAD", 2**11 // torch.get_num_threads())
    monkeypatch.setattr(winograd, "MIN_CHANNELS", 8)
    monkeypatch.setattr(winograd, "MIN_PIXELS", 1)
    torch.manual_seed(0)


@pytest.fixture
def trunk():
    layers = iresnet((2, 5), Pixels(20), widths=(8, 16)).trunk
    for layer in layers.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                tensor.data.uniform_(0.5, 1.5)
    return layers.train()


@pytest.fixture
def faces():
    return torch.randint(256, (7, 3, 20, 20)).float()


def plainly(layers, maps):
    for layer in layers:
        if isinstance(layer, Residual):
            maps = plainly(layer.branch, maps) + plainly(layer.shortcut, maps)
        else:
            maps = layer(maps)
    return maps


def distance(found, expected):
    found, expected = (
        torch.cat([x.detach().double().flatten() for x in each]) for each in (found, expected)
    )
    return float((found - expected).norm() / expected.norm())


def step(run, layers, faces, penalised=False):
    """The output, the gradients and the running statistics."""
    faces = faces.clone().requires_grad_()
    output = run(layers, faces)
    loss = (output / 10 + torch.arange(output.numel()).view(output.shape) % 7).sin().sum()
    if penalised:
        loss = torch.autograd.grad(loss, faces, create_graph=True)[0].square().sum()
    loss.backward()
    learnt = [x for x in layers.parameters() if x.requires_grad]
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in learnt]
    return [output], [faces.grad], gradients, list(layers.buffers())


def assert_as_torchs(layers, faces, **options):
    expected = step(plainly, copy.deepcopy(layers).double(), faces.double(), **options)
    for ours, theirs in zip(step(through, layers, faces, **options), expected, strict=True):
        assert distance(ours, theirs) < 1e-4


@given(*[st.integers(1, 3)] * 3, st.integers(1, 15), st.integers(1, 15))
def test_winograd_equals_a_plain_convolution(count, inputs, outputs, height, width):
    maps, weight = torch.randn(count, inputs, height, width), torch.randn(outputs, inputs, 3, 3)
    upstream, convolve = (
        torch.randn(count, outputs, height, width),
        winograd.Winograd(weight, height),
    )
    parts = zip(maps.split(2), upstream.split(2), strict=True)
    for_maps = torch.cat([convolve.backward(*part) for part in parts])
    for found, expected in (
        (convolve(maps), functional.conv2d(maps, weight, padding=1)),
        (for_maps, grad.conv2d_input(maps.shape, weight, upstream, padding=1)),
        (convolve.weight_gradient(), grad.conv2d_weight(maps, weight.shape, upstream, padding=1)),
    ):
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("penalised", [False, True])
def test_a_step_equals_torchs(trunk, faces, training, penalised):
    assert_as_torchs(trunk.train(training), faces, penalised=penalised)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.ReLU(inplace=True),
        lambda: nn.BatchNorm2d(16, affine=False),
        lambda: nn.BatchNorm2d(16, momentum=None),
        lambda: nn.BatchNorm2d(16, track_running_stats=False),
        lambda: nn.BatchNorm2d(16).requires_grad_(False),
        lambda: nn.Conv2d(16, 16, 3, padding=1),
        lambda: nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect"),
        lambda: nn.Conv2d(16, 16, 3, padding="same"),
        lambda: nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=2),
        lambda: PReLU(),
    ],
)
def test_a_method_may_add_any_layer(trunk, faces, layer):
    trunk[-2].branch.append(layer())
    trunk.insert(len(trunk) - 1, layer())
    assert_as_torchs(trunk, faces)


def test_a_methods_hooks_are_called(trunk, faces):
    for module in (trunk[-1].branch[1], trunk[-2].branch):
        module.register_forward_hook(lambda module, inputs, output: output.tanh())
    expected = copy.deepcopy(trunk)
    expected[-2].branch.append(nn.Tanh())
    assert distance([through(trunk, faces)], [plainly(expected, faces)]) < 1e-4


def test_a_methods_backward_pre_hook_is_called(trunk, faces):
    trunk[-1].branch[1].register_full_backward_pre_hook(lambda module, upstream: (-upstream[0],))
    assert_as_torchs(trunk, faces)


def test_a_global_hook_is_called(trunk, faces):
    def bend(module, inputs, output):
        return output.tanh() if isinstance(module, PReLU) else output

    with nn.modules.module.register_module_forward_hook(bend):
        assert_as_torchs(trunk, faces)


def test_bfloat16_rounds_no_more_than_torchs_layers(trunk, faces):
    exact = step(plainly, copy.deepcopy(trunk), faces)
    ours, theirs = (
        step(torch.autocast("cpu", torch.bfloat16)(run), copy.deepcopy(trunk), faces)
        for run in (through, plainly)
    )
    for found, allowed, expected in zip(ours, theirs, exact, strict=True):
        assert distance(found, expected) < 1.5 * distance(allowed, expected)


def test_a_step_keeps_under_half_the_maps_and_frees_them(trunk, faces, monkeypatch):
    kept = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(id(x), x), lambda x: x):
        plainly(trunk, faces)
    by_torch = sum(x.nbytes for x in kept.values() if len(x) == len(faces))
    blocks, allocate = [], memory.np.empty

    def recorded(*arguments, **options):
        blocks.append(weakref.ref(block := allocate(*arguments, **options)))
        return block

    def held():
        return sum(block().nbytes for block in blocks if block() is not None)

    through(trunk, faces)
    monkeypatch.setattr(memory.np, "empty", recorded)
    gc.disable()
    try:
        loss = through(trunk, faces).sum()
        assert by_torch / 5 < held() < by_torch / 2
        loss.backward()
        trunk.zero_grad()
        assert held() == 0
    finally:
        gc.enable()


def test_inference_equals_torchs_and_a_faces_place_does_not_matter(trunk, faces):
    expected = plainly(trunk.eval(), faces)
    assert distance([for_inference(trunk, torch.float32)(faces)], [expected]) < 1e-5
    stem, faces = FrozenStem(trunk, torch.float32, chunk=8), torch.cat([faces, faces[:1]])
    assert torch.equal(stem(faces.roll(3, 0)), stem(faces).roll(3, 0))


def test_the_trunk_compiles_as_one_graph(trunk, faces):
    """A break in the graph would split a GPU's step into many launches."""
    compiled = torch.compile(trunk, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(faces), plainly(trunk, faces))
