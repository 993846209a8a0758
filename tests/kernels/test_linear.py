import json
from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch

from tests.support.device import FP8_TOLERANCE, HAS_GPU, needs_fp8, on_hopper, relative_error
from vllm_voxtalker.kernels import rowwise
from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.attention import attend_torch
from vllm_voxtalker.kernels.linear import (
    add_attended,
    dense,
    gate_rounded_kernels,
    gate_rounded_torch,
    linear_kernels,
    linear_torch,
    run_plan,
)
from vllm_voxtalker.kernels.matrix import LowRank, Matrix
from vllm_voxtalker.kernels.plans import (
    LIBRARY,
    ROW_CLASSES,
    FewRows,
    ManyRows,
    SplitK,
    plan_by_rule,
    read_plan,
)
from vllm_voxtalker.kernels.tables import SHIPPED

HALF = torch.bfloat16 if HAS_GPU else torch.float16  # the interpreter has no bfloat16 arithmetic
TOLERANCE = 6e-3 if HAS_GPU else 1e-3
USES = {"qkv": (1e-5, False), "gate": (1e-5, True), "add": (None, False)}
SPLIT_PLANS = [
    SplitK("split_k", 1, 1, 16, 1, False, False),
    SplitK("split_k", 4, 3, 4, 3, False, False),
    SplitK("split_k", 2, 4, 8, 2, True, True),
    SplitK("split_k", 1, 2, 2, 6, True, False),
]
HOPPER_PLANS = [
    FewRows("few_rows", 24, 64, 1, 2, 2, 1, True),
    FewRows("few_rows", 48, 128, 4, 1, 2, 0, True),
    FewRows("few_rows", 8, 64, 8, 1, 4, 0, True),
    ManyRows("many_rows", 128, 176, 5, True, "w"),
    ManyRows("many_rows", 64, 48, 8, True, ""),
    ManyRows("many_rows", 256, 80, 4, False, "x"),
]
REAL_SHAPES = [
    (use, *shape)
    for hidden, ffn in ((1024, 4096), (2048, 6144))
    for use, *shape in (
        ("qkv", 2560, hidden),
        ("add", hidden, 2048),
        ("gate", 2 * ffn, hidden),
        ("add", hidden, ffn),
    )
]


def check(run, draw, use, rows, outputs, inputs, fp8=False, int8=False, adapters=None):
    matrix = Matrix(draw(outputs, inputs, dtype=HALF, scale=inputs**-0.5), *USES[use])
    exact = matrix.in_fp8() if fp8 else Matrix(matrix.weight.float(), *USES[use])
    if fp8:
        matrix = exact
    if int8:
        matrix = exact = exact.in_int8(None if use == "add" else draw(inputs, dtype=HALF))
    if adapters is not None:  # for each run of rows, which of two it takes, or 0
        down, up = draw(96, inputs, scale=inputs**-0.5), draw(outputs, 96, scale=0.1)
        others = (torch.tensor(adapters)[:, None] != torch.tensor([1, 2])).to(up.device)
        matrix = replace(matrix, low_rank=LowRank(down.to(HALF), up.to(HALF), others))
        exact = replace(exact, low_rank=LowRank(down, up, others))
    x = draw(rows, inputs, dtype=HALF, scale=3)
    # The row after the last must stay as it is.
    stream = draw(rows + 1, outputs, dtype=HALF) if use == "add" else None
    before = None if stream is None else stream.float()

    got = run(x, matrix, None if stream is None else stream[:rows])

    wanted = linear_torch(x.float(), exact, None if before is None else before[:rows].clone())
    assert relative_error(got, wanted) < (0.012 if fp8 else TOLERANCE) * (1.5 if adapters else 1)
    if stream is not None:
        assert got.data_ptr() == stream.data_ptr()
        assert torch.equal(stream[rows].float(), before[rows])


def check_rounded_gate(draw, plan, rows, outputs, inputs):
    weight = draw(outputs, inputs, scale=inputs**-0.5) * draw(inputs).exp()
    matrix = Matrix(weight, *USES["gate"]).in_fp8()
    x = (draw(rows, inputs) * draw(rows, inputs).exp()).to(HALF)
    got, wanted = gate_rounded_kernels(x, matrix, plan), gate_rounded_torch(x, matrix)
    torch.testing.assert_close(got.scale, wanted.scale, rtol=1e-4, atol=0)
    tolerance = FP8_TOLERANCE * (1 if HAS_GPU else 2)  # the inputs are rounded too
    assert relative_error(got.values.float(), wanted.values.float()) < tolerance


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("adapters", [None, [2, 0, 1]], ids=str)
def test_the_library_matches_the_definition(draw, use, int8, adapters):
    check(partial(run_plan, LIBRARY), draw, use, 21, 192, 384, int8=int8, adapters=adapters)


@needs_fp8
def test_a_gate_in_fp8_matches_the_definition(draw):
    check_rounded_gate(draw, LIBRARY, 70, 128, 256)


@pytest.mark.gpu
@pytest.mark.parametrize("plan", SPLIT_PLANS, ids=str)
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("int8", [False, True])
def test_split_k_matches_the_definition(draw, plan, use, int8):
    for rows, adapters in product((3, 66), (None, [2, 0, 1])):
        check(partial(run_plan, plan), draw, use, rows, 192, 1024, int8=int8, adapters=adapters)


@pytest.mark.gpu
@needs_fp8
@pytest.mark.parametrize("plan", SPLIT_PLANS, ids=str)
def test_split_k_matches_in_fp8(draw, plan):
    check_rounded_gate(draw, plan, 21, 192, 1024)
    for use, adapters in product(USES, (None, [2, 0, 1])):
        check(partial(run_plan, plan), draw, use, 21, 192, 1024, fp8=True, adapters=adapters)


@on_hopper
@pytest.mark.parametrize("plan", HOPPER_PLANS, ids=lambda plan: f"{plan.kernel}{plan.block_m}")
@pytest.mark.parametrize("use", USES)
def test_hoppers_plans_match_with_fp8_and_with_adapters(draw, plan, use):
    for rows, runs in ((3, 1), (66, 1), (2706, 41)):
        for options in ({}, {"fp8": True}, {"adapters": [2, 0, 1] * runs}):
            check(partial(run_plan, plan), draw, use, rows, 2560, 1024, **options)


@on_hopper
@pytest.mark.parametrize("plan", HOPPER_PLANS, ids=lambda plan: f"{plan.kernel}{plan.block_m}")
def test_hoppers_plans_match_for_a_gate_in_fp8(draw, plan):
    for rows in (3, 66, 2706):
        check_rounded_gate(draw, plan._replace(block_n=plan.block_n // 32 * 32), rows, 2560, 1024)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "plan", [SPLIT_PLANS[1], pytest.param(HOPPER_PLANS[0], marks=on_hopper)], ids=lambda p: p.kernel
)
@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize(
    ("length", "queries"), [(11, range(11)), (11, range(7, 11)), (5, range(1))]
)
def test_a_matmul_that_attends_matches_the_two_apart(draw, plan, count, length, queries):
    qkv, table = draw(count, length, 2560, dtype=HALF), draw(16, 128, scale=0.7)
    weight, stream = draw(1024, 2048, dtype=HALF, scale=0.03), draw(count * len(queries), 1024)
    wanted = stream + attend_torch(qkv.float(), table, 16, queries) @ weight.float().T
    sequences = Sequences(qkv, table, 16, queries)
    got = add_attended(sequences, Matrix(weight), stream.to(HALF), plan)
    assert relative_error(got, wanted) < TOLERANCE


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["bf16", "int8", pytest.param("fp8", marks=needs_fp8)])
@pytest.mark.parametrize(("use", "outputs", "inputs"), REAL_SHAPES)
def test_the_chosen_plans_match_at_the_real_sizes(draw, use, outputs, inputs, kind):
    def by_rule(x, matrix, add_to):
        return run_plan(plan_by_rule(len(x), matrix.weight), x, matrix, add_to)

    for rows in (1, *(limit - 3 for limit in ROW_CLASSES)):
        for run in (linear_kernels, by_rule)[: 1 + (rows < 64)]:
            check(run, draw, use, rows, outputs, inputs, kind == "fp8", kind == "int8")
        if kind == "fp8" and use == "gate":
            check_rounded_gate(draw, None, rows, outputs, inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(512, 2048), (2048, 512), (2048, 4096), (1024, 64)])
def test_a_dense_layer_matches_the_definition(draw, shape):
    weight, bias = draw(*shape, dtype=HALF, scale=shape[1] ** -0.5), draw(shape[0], dtype=HALF)
    for rows in (1, 3, 8, 9):
        both = draw(rows, 2 * shape[1], dtype=HALF)
        for x in (both[:, shape[1] :], both[:, : shape[1]].contiguous()):
            wanted = x.float() @ weight.float().T + bias
            assert relative_error(dense(x, weight, bias), wanted) < TOLERANCE


def test_a_norm_with_a_gain_matches_the_definition(draw):
    x, gain = draw(5, 192, dtype=HALF, scale=3), draw(192, dtype=HALF)
    got, wanted = (run(x, 0.5, gain) for run in (rowwise.rms_norm_triton, rowwise.rms_norm_torch))
    assert relative_error(got, wanted) < TOLERANCE / 4


@pytest.mark.parametrize("eps", [None, 1e-5])
def test_rounding_to_fp8_keeps_each_rows_scale(draw, eps):
    x = draw(5, 192, dtype=HALF) * torch.tensor([[1e-3], [1], [300], [0], [7]]).to(
        draw(1).device, HALF
    )
    (got, _), wanted = rowwise.quantize_triton(x, eps), rowwise.quantize_torch(x, eps)
    torch.testing.assert_close(got.scale, wanted.scale)
    assert not got.values[3].float().any()
    # The interpreter rounds to FP8 less exactly than the hardware does.
    assert relative_error(got.values.float(), wanted.values.float()) < (0.01 if HAS_GPU else 0.15)


@pytest.mark.parametrize("table", sorted(SHIPPED.iterdir()), ids=lambda path: path.stem)
def test_every_tuned_tile_divides_its_weights(table):
    matmuls = {k: v for k, v in json.loads(table.read_text()).items() if " float16" not in k}
    assert len(matmuls) == 2 * len(REAL_SHAPES)
    for key, choices in matmuls.items():
        outputs, inputs = map(int, key.split()[0].split("x"))
        for most_rows, fields in choices:
            plan = read_plan(fields)
            assert most_rows in ROW_CLASSES  # start-up compiles for exactly these
            if isinstance(plan, FewRows):
                depth = plan.split * plan.lines * (128 if "float8" in key else 64)
                assert outputs % plan.block_n == inputs % depth == 0
            if isinstance(plan, SplitK):
                assert outputs % (16 * plan.tiles) == inputs % (64 * plan.warps) == 0
            if isinstance(plan, ManyRows) and ("gate", outputs, inputs) in REAL_SHAPES:
                assert plan.block_n % (32 if "float8" in key else 16) == 0
