"""A layer in FP8 rounds two of its inputs by a bound, and not by each row's largest value. That
must cost no accuracy on the outliers that trained networks have, and nor must int8 weights."""

import pytest
import torch

from tests.support.device import DEVICE, HAS_GPU, needs_fp8, relative_error
from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.attention import attend_rounded, attend_torch
from vllm_voxtalker.kernels.matrix import Matrix
from vllm_voxtalker.kernels.rowwise import quantize_torch
from vllm_voxtalker.model.adapter_bank import NO_ADAPTERS, AdapterBank
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import StackShape
from vllm_voxtalker.model.lora import Update
from vllm_voxtalker.model.transformer import Layer, Precision

DTYPE, ROWS, FFN = (torch.bfloat16, 2816, 4096) if HAS_GPU else (torch.float32, 33, 512)
SHAPE = StackShape(1024, FFN, 16, 2, 128, 1, 1e-5, 1.0)
GAIN = "post_attention_layernorm"
GATE, UP, DOWN = (f"mlp.{part}_proj" for part in ("gate", "up", "down"))


@pytest.fixture
def weights(draw):
    shapes = {"q": (2048, 1024), "k": (256, 1024), "v": (256, 1024), "o": (1024, 2048)}
    shapes = {f"self_attn.{part}_proj": shape for part, shape in shapes.items()}
    shapes |= {GATE: (FFN, 1024), UP: (FFN, 1024), DOWN: (1024, FFN)}
    gains = {name: 1 + draw(1024, scale=0.1) for name in ("input_layernorm", GAIN)}
    return gains | {name: draw(*shape, scale=shape[1] ** -0.5) for name, shape in shapes.items()}


def build(weights, precision, bank=NO_ADAPTERS):
    named = ((f"layer.{name}.weight", weight) for name, weight in weights.items())
    return Layer(Checkpoint(named, DEVICE), "layer", SHAPE, precision, bank=bank)


def fed_forward(layer, x):
    return layer.finish(x.clone(), x.new_zeros(len(x), 2048)).float() - x.float()


def row_error(got, wanted):
    return float(((got - wanted).norm(dim=1) / wanted.norm(dim=1)).square().mean().sqrt())


def usual(draw, weights, x):
    pass


def heavy_tails(draw, weights, x):
    for tensor in (x, weights[GAIN], weights[GATE], weights[UP]):
        tensor *= draw(*tensor.shape, scale=1.5).exp()


def massive_inputs_that_the_gain_ignores(draw, weights, x):
    x[:, :2] = 700
    weights[GAIN] *= 30
    weights[GAIN][:2] = 1e-3


def huge_gains_on_tiny_inputs(draw, weights, x):
    x[:, :8] /= 100
    weights[GAIN][:8] *= 100


def huge_neurons_that_seldom_fire(draw, weights, x):
    x[:, 0] = 3
    weights[GATE][:4, 0] = -10
    weights[UP][:4] *= 100


def rows_that_meet_the_bound(draw, weights, x):
    weights[GATE][0] = weights[UP][0] = x[0] / 32
    x[::2] = x[0] / weights[GAIN]


def dead_neurons_and_inputs(draw, weights, x):
    weights[GAIN][:8] = weights[GATE][8:][: FFN // 2] = 0


@needs_fp8
@pytest.mark.parametrize(
    "distort",
    [
        usual,
        heavy_tails,
        massive_inputs_that_the_gain_ignores,
        huge_gains_on_tiny_inputs,
        huge_neurons_that_seldom_fire,
        rows_that_meet_the_bound,
        dead_neurons_and_inputs,
    ],
)
def test_the_gates_bound_is_as_good_as_its_largest_result(draw, weights, monkeypatch, distort):
    x = draw(ROWS, 1024)
    distort(draw, weights, x)
    x = x.to(DTYPE)
    wanted = fed_forward(build(weights, Precision(torch.float32)), x.float())
    layer = build(weights, Precision(DTYPE, fp8=True))
    by_bound = row_error(fed_forward(layer, x), wanted)
    monkeypatch.setattr(Matrix, "is_all_fp8", False)
    assert by_bound < 1.25 * row_error(fed_forward(layer, x), wanted)
    assert by_bound < 0.1


@pytest.mark.parametrize("rows", [3, ROWS])
@pytest.mark.parametrize(
    "distort",
    [
        usual,
        massive_inputs_that_the_gain_ignores,
        huge_gains_on_tiny_inputs,
        dead_neurons_and_inputs,
    ],
)
def test_int8_weights_are_as_exact_whatever_the_gains(draw, weights, distort, rows):
    x = draw(rows, 1024)
    distort(draw, weights, x)
    x = x.to(DTYPE)
    wanted = fed_forward(build(weights, Precision(torch.float32)), x.float())
    layer = build(weights, Precision(DTYPE, int8=True))
    assert all(matrix.weight.itemsize == 1 for matrix in layer.matrices)
    assert row_error(fed_forward(layer, x)[:, 2:], wanted[:, 2:]) < 0.02


@needs_fp8
@pytest.mark.parametrize("outlier", ["none", "tails", "channel", "token"])
def test_attentions_bound_is_as_good_as_its_largest_result(draw, outlier):
    qkv, table = draw(ROWS // 11, 11, 2560), draw(16, 128, scale=0.7)
    values = qkv[:, :, -256:]
    if outlier == "tails":
        values *= draw(*values.shape, scale=2).exp()
    elif outlier == "channel":
        values[:, :, 200] *= 1000
    elif outlier == "token":  # which no query attends to
        table[:, 0], table[:, 64] = 1, 0
        qkv[:, :, :2048:128], qkv[:, 3, 2048:2304:128] = 10, -100
        values[:, 3] *= 1000
    sequences = Sequences(qkv.to(DTYPE), table, 16, range(11))
    wanted = attend_torch(sequences.qkv.float(), *sequences[1:])
    by_bound, by_largest = (
        row_error(rounded.restored().float(), wanted)
        for rounded in (attend_rounded(*sequences), quantize_torch(wanted))
    )
    assert by_bound < max(0.03, 1.1 * by_largest)


@pytest.mark.parametrize("rounding", [pytest.param("fp8", marks=needs_fp8), "int8"])
@pytest.mark.parametrize("targets", [[UP], [DOWN], [GATE, UP, DOWN]])
def test_adapters_follow_the_weights_of_huge_neurons(draw, weights, targets, rounding):
    weights[UP][:32] *= 100
    adapter = {}
    for name in targets:
        outputs, inputs = weights[name].shape
        adapter[name] = Update(draw(8, inputs, scale=inputs**-0.5), draw(outputs, 8, scale=0.3))
    merged = weights | {name: weights[name] + up @ down for name, (down, up) in adapter.items()}
    bank = AdapterBank(1, 8, [name.removeprefix("mlp.") for name in targets], DTYPE, DEVICE)
    layer = build(weights, Precision(DTYPE, **{rounding: True}), bank)
    bank.write(1, bank.lay_out({f"layer.{name}": update for name, update in adapter.items()}))
    bank.choose(torch.ones(1, dtype=torch.int64, device=DEVICE))
    x = draw(ROWS, 1024, dtype=DTYPE)
    wanted = fed_forward(build(merged, Precision(torch.float32)), x.float())
    assert relative_error(fed_forward(layer, x), wanted) < (0.08 if rounding == "fp8" else 0.025)
