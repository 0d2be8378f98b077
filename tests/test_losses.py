"""Each loss and attention block against a plain loop over its paper's formula."""

import math

import pytest
import torch
from torch.nn import functional as F

import kinbench
from kinbench_baselines.attention import CBAM, ChannelCrossAttention
from kinbench_baselines.augmentation import augment
from kinbench_baselines.facornet import FaCoRNet
from kinbench_baselines.kfc import Adversarial, AttentionMultitask, Multitask, Reversal
from kinbench_baselines.losses import binary_loss, identity_bias, nt_xent, reverse_gradient
from kinbench_baselines.supcon_fusion import SupConFusion
from kinbench_baselines.ustc_nelslip import UstcNelslip
from kinbench_baselines.vuvko import Vuvko


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.double, requires_grad=True)


def assert_same(ours, plain, *leaves):
    torch.testing.assert_close(ours, plain)
    weights = torch.randn_like(ours)
    gradients = [
        torch.autograd.grad(
            (each * weights).sum(), leaves, retain_graph=True, materialize_grads=True
        )
        for each in (ours, plain)
    ]
    torch.testing.assert_close(*gradients)
    assert any(gradient.abs().max() > 0 for gradient in gradients[0])


def cos(a, b):
    return a @ b / (a.norm() * b.norm())


def plain_nt_xent(x, temperatures, bias=None):
    total = 0
    for i, tau in enumerate(temperatures):
        partner = (i + len(x) // 2) % len(x)
        positive = torch.exp((cos(x[i], x[partner]) - (0 if bias is None else bias[i])) / tau)
        others = sum(
            torch.exp(cos(x[i], x[k]) / tau) for k in range(len(x)) if k not in (i, partner)
        )
        total -= torch.log(positive / (positive + others))
    return total / len(x)


def plain_bias(layer, f):
    def epsilon(i, j):
        middle = layer((f[i] + f[j]) / 2)
        return cos(layer(f[i]), middle) ** 2 - cos(layer(f[j]), middle) ** 2

    return torch.stack([sum(epsilon(i, j) for j in range(len(f))) / len(f) for i in range(len(f))])


def plain_cbam(block, maps):
    outputs = []
    for m in maps:
        m = (
            m
            * (
                block.channel(m.flatten(1).mean(1)) + block.channel(m.flatten(1).max(1).values)
            ).sigmoid()[:, None, None]
        )
        outputs.append(
            m * block.spatial(torch.stack([m.max(0).values, m.mean(0)])[None])[0].sigmoid()
        )
    return torch.stack(outputs)


def plain_cross_attention(block, maps):
    firsts, seconds = [], []
    for m1, m2 in zip(*maps.chunk(2), strict=True):
        s1, s2 = (block.summarise(m.mean((1, 2))).relu() for m in (m1, m2))
        a = torch.outer(s1, s2) / math.sqrt(len(s1))
        firsts.append(m1 + (a.softmax(1) @ m1.flatten(1)).view_as(m1))
        seconds.append(m2 + (a.T.softmax(1) @ m2.flatten(1)).view_as(m2))
    return plain_cbam(block.gate, firsts + seconds)


def built(method, **settings):
    config = method.Config(**settings)
    return (
        method(kinbench.load_backbone("random:tiny"), config, kinbench.TrainingInfo(4800, 6, 3))
        .double()
        .eval()
    )


def batch():
    faces = torch.randint(256, (6, 3, 32, 32), dtype=torch.uint8)
    return kinbench.Batch(
        faces, torch.arange(6), torch.arange(6) % 3, torch.tensor([True, False, True])
    )


def test_nt_xent_on_paper():
    # Each anchor has a positive at cosine 1 and two negatives at cosine 0.
    assert nt_xent(torch.eye(2).repeat(2, 1), 0.5).item() == pytest.approx(
        math.log(1 + 2 / math.e**2)
    )


def test_nt_xent_with_bias_and_temperatures():
    x, bias, tau = leaf(8, 5), leaf(8), torch.rand(8, dtype=torch.double).add(0.05).requires_grad_()
    assert_same(nt_xent(x, 0.08), plain_nt_xent(x, [0.08] * 8), x)
    assert_same(nt_xent(x, tau, bias), plain_nt_xent(x, tau, bias), x, bias, tau)
    assert nt_xent(x.float(), 0.002).isfinite()


def test_the_gram_bias_equals_the_midpoint_tensor():
    layer, f = torch.nn.Linear(20, 7).double(), leaf(8, 20)
    assert_same(identity_bias(layer(f)), plain_bias(layer, f), f, *layer.parameters())


@pytest.mark.parametrize("focal", [False, True])
def test_binary_losses(focal):
    logits, kin = leaf(6), torch.tensor([True, False, True, True, False, False])
    terms = []
    for p, positive in zip(logits.sigmoid(), kin, strict=True):
        right, alpha = (p, 0.25) if positive else (1 - p, 0.75)
        terms.append(-right.log() * (alpha * (1 - right) ** 2 if focal else 1))
    assert_same(binary_loss(logits, kin, focal=focal), sum(terms) / 6, logits)


def test_cbam_and_cross_attention():
    block, maps = ChannelCrossAttention(32).double().eval(), leaf(4, 32, 3, 3)
    assert_same(block.gate(maps), plain_cbam(block.gate, maps), maps, *block.parameters())
    assert_same(block(maps), plain_cross_attention(block, maps), maps, *block.parameters())
    assert torch.equal(CBAM(32, neutral=True).double()(maps), maps)


def test_kfcs_whole_loss():
    kfc, given = built(Multitask, hidden_size=32, output_size=16), batch()
    e, m = kfc.backbone(given.faces)
    f = torch.cat([e, plain_cross_attention(kfc.attention, m).flatten(1)], dim=1)
    race = sum(
        F.cross_entropy(kfc.race(side), group)
        for side, group in zip(e.chunk(2), given.group.chunk(2), strict=True)
    )
    assert_same(
        kfc.loss(given),
        plain_nt_xent(kfc.projection(f), [0.08] * 6, plain_bias(kfc.debias, f)) + race,
        *kfc.parameters(),
    )


def test_reversal_flips_the_gradient():
    x = leaf(3)
    assert torch.equal(reverse_gradient(x), x)
    assert torch.autograd.grad(reverse_gradient(x).sum(), x)[0].tolist() == [-1] * 3


@pytest.mark.parametrize(
    ("plain", "reversed_"), [(AttentionMultitask, Reversal), (Multitask, Adversarial)]
)
def test_reversal_turns_the_backbone_and_not_the_race_head(plain, reversed_):
    given, gradients = batch(), []
    for variant in (plain, reversed_):
        by_weight = []
        for weight in (1, 2):
            torch.manual_seed(1)
            kfc = built(variant, race_weight=weight)
            by_weight.append(
                torch.autograd.grad(
                    kfc.loss(given), [kfc.backbone.trunk[1].weight, kfc.race[0].weight]
                )
            )
        gradients.append([two - one for one, two in zip(*by_weight, strict=True)])
    torch.testing.assert_close(gradients[1], [-gradients[0][0], gradients[0][1]])
    assert gradients[0][0].abs().max() > 1e-6


def test_facornets_attention_and_temperature():
    method, given = built(FaCoRNet), batch()
    block, (e, m) = method.attention, method.backbone(given.faces)

    def beta(m1, m2):
        joint = torch.cat([m1, m2]).T
        return (block.query(joint) @ block.key(joint).T).softmax(1)

    outputs, temperatures = [[], []], []
    for pair in range(3):
        raw = [m[row].flatten(1) for row in (pair, pair + 3)]
        maps, embeddings = (
            [each / each.norm(dim=0) for each in raw],
            [e[row] / e[row].norm() for row in (pair, pair + 3)],
        )
        u = block.mix(torch.cat(embeddings))
        for side in range(2):
            p = (block.values[side](maps[side].T).T @ beta(*maps).T + maps[side]).mean(1)
            q = embeddings[side] + (-torch.outer(u, u)).softmax(1) @ embeddings[side]
            w = block.gate(torch.cat([q, p])).sigmoid()
            outputs[side].append(w[: len(q)] * q + block.bridge(w[len(q) :] * p))
        temperatures.append((beta(*raw) ** 2).sum() / 500)
    assert_same(
        method.loss(given),
        plain_nt_xent(outputs[0] + outputs[1], temperatures * 2),
        *method.parameters(),
    )
    scores = torch.stack([cos(*pair) for pair in zip(*outputs, strict=True)])
    assert_same(method.score(*method.encode(given.faces).chunk(2)), scores, *method.parameters())


@pytest.mark.parametrize(
    ("method", "fuse"),
    [
        (UstcNelslip, lambda a, b: [(a - b) ** 2, a * a - b * b, a * b]),
        (SupConFusion, lambda a, b: [a * a - b * b, (a - b) ** 2]),
    ],
)
def test_fusion_heads(method, fuse):
    method, first, second = built(method), leaf(3, 64), leaf(3, 64)
    plain = torch.cat(
        [
            method.classifier(torch.cat(fuse(a, b))).sigmoid()
            for a, b in zip(first, second, strict=True)
        ]
    )
    assert_same(method.score(first, second), plain, first, second)


@pytest.mark.parametrize("normalise", [False, True])
def test_vuvkos_loss_and_schedule(normalise, monkeypatch):
    monkeypatch.setattr("kinbench_baselines.vuvko.augment", lambda faces, **_: faces)
    method, given = built(Vuvko, normalise=normalise), batch()
    rows = [32 * e / e.norm() if normalise else e for e in method.encode(given.faces)]
    plain = (
        -sum(
            method.classifier(e).softmax(0)[family].log()
            for e, family in zip(rows, given.family, strict=True)
        )
        / 6
    )
    assert_same(method.loss(given), plain, *method.parameters())
    # 100 steps an epoch: warm-up, plateau, the steps at epochs 8 and 14, and the cool-down.
    factors = [method.schedule(step / 2000) for step in (50, 700, 900, 1500, 1800)]
    assert factors == pytest.approx([0.25, 1, 0.75, 0.75**2, 0.75**2 / 2])


def test_augmentation():
    faces = torch.randint(80, 170, (64, 3, 8, 8), dtype=torch.uint8)
    torch.testing.assert_close(augment(faces, jitter=0), faces.float(), atol=0.01, rtol=0)
    luma = (faces * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
    torch.testing.assert_close(
        augment(faces, jitter=0, grey_chance=1), luma.expand(-1, 3, -1, -1), atol=0.01, rtol=0
    )
    brightness = augment(faces, jitter=0.15).mean((1, 2, 3)) / faces.float().mean((1, 2, 3))
    assert 0.84 < brightness.min() < 0.9 and 1.1 < brightness.max() < 1.16
    flipped = augment(faces, jitter=0, flip=True).round()
    kept, mirrored = ((flipped == each).flatten(1).all(1) for each in (faces, faces.flip(3)))
    assert (kept ^ mirrored).all() and 16 < kept.sum() < 48
