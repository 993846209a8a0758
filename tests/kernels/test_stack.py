"""Hopper's kernel for a whole local transformer, against `LocalStack` on the CPU in fp32."""

from dataclasses import replace
from functools import cache

import pytest
import torch

from benchmarks.random_checkpoint import release_config, release_tensors
from tests.support.device import DEVICE, HAS_GPU, relative_error
from vllm_voxtalker.kernels.hopper import stack
from vllm_voxtalker.kernels.launch import architecture, sm_count
from vllm_voxtalker.kernels.matrix import LowRank, Matrix
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.transformer import LocalStack, Precision

NAME = "feat_decoder.estimator.decoder"
CARD = torch.device(DEVICE)
on_hopper = pytest.mark.skipif(
    not HAS_GPU or architecture(CARD) != 90 or sm_count(CARD) < stack.PROGRAMS,
    reason="needs a whole Hopper card",
)


@cache
def two_layers(device, dtype):
    generator, config = (
        torch.Generator().manual_seed(0),
        VoxConfig.model_validate(release_config(2)),
    )
    tensors = {
        name: (torch.randn(shape, generator=generator) * shape[-1] ** -0.5).bfloat16()
        if len(shape) == 2
        else torch.ones(shape)
        for _, name, shape in release_tensors(2)
        if name.startswith(NAME)
    }
    checkpoint = Checkpoint(tensors.items(), device)
    return LocalStack(checkpoint, NAME, config.dit, config.lm_config, Precision(dtype), alone=True)


@on_hopper
@pytest.mark.parametrize(
    ("sequences", "length", "wanted"),
    [(2, 11, range(7, 11)), (1, 11, range(11)), (1, 5, range(1)), (4, 5, range(5))],
)
def test_it_matches_the_definition_and_repeats_itself(draw, sequences, length, wanted):
    tokens = draw(sequences, length, 1024, dtype=torch.bfloat16)
    defined = two_layers(torch.device("cpu"), torch.float32)(tokens.float().cpu(), wanted)
    run = two_layers(CARD, torch.bfloat16)
    got = run(tokens, wanted)
    assert relative_error(got.cpu(), defined) < 6e-3
    run(draw(2, 11, 1024, dtype=torch.bfloat16), range(11))
    assert torch.equal(run(tokens, wanted), got)


@on_hopper
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_broken_sequence_reaches_neither_its_neighbours_nor_the_next_call(draw, value):
    run, tokens = two_layers(CARD, torch.bfloat16), draw(3, 5, 1024, dtype=torch.bfloat16)
    wanted, broken = run(tokens, range(1)), tokens.clone()
    broken[1, 3, 8] = value
    got = run(broken, range(1))
    assert torch.equal(got[::2], wanted[::2])
    assert not got[1].isfinite().any()
    assert torch.equal(run(tokens, range(1)), wanted)


@on_hopper
def test_it_replays_from_a_graph_beside_other_work(draw):
    run, tokens = two_layers(CARD, torch.bfloat16), draw(2, 11, 1024, dtype=torch.bfloat16)
    wanted, graph = run(tokens, range(11)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = run(tokens, range(11))
    square, other, wrong = draw(2048, 2048, dtype=torch.bfloat16), torch.cuda.Stream(), 0
    for _ in range(300):
        with torch.cuda.stream(other):
            (square @ square).relu_()
        graph.replay()
        wrong += (got != wanted).sum()
    torch.cuda.synchronize()
    assert wrong == 0


def test_it_takes_only_few_tokens_and_plain_weights_on_a_whole_hopper_card(monkeypatch):
    def empty(*shape):
        return torch.empty(shape, dtype=torch.bfloat16, device="meta")

    def takes(layers, sequences=2, card=90, sms=132):
        monkeypatch.setattr(stack, "architecture", lambda _: card)
        monkeypatch.setattr(stack, "sm_count", lambda _: sms)
        return stack.Stack(empty(16, 128)).takes(empty(sequences, 11, 1024), layers)

    layer = [Matrix(empty(*shape)) for shape in stack.SHAPES]
    assert takes([layer] * 2)
    assert not takes([layer] * 3)
    for change in ({"sequences": 3}, {"card": 89}, {"sms": 114}):
        assert not takes([layer] * 2, **change)
    for change in (
        {"weight": empty(1024, 2048)},
        {"weight": layer[3].weight.to(torch.float8_e4m3fn)},
        {"low_rank": LowRank(empty(1), empty(1), empty(1))},
    ):
        assert not takes([layer, [*layer[:3], replace(layer[3], **change)]])
