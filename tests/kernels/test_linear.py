import json

import pytest
import torch

from tests.support.device import HAS_GPU, relative_error
from vllm_voxtalker.kernels import rowwise
from vllm_voxtalker.kernels.linear import Matrix, linear_torch, linear_triton, run_plan
from vllm_voxtalker.kernels.plans import LIBRARY, ROW_CLASSES, Plan
from vllm_voxtalker.kernels.tables import SHIPPED

HALF = torch.bfloat16 if HAS_GPU else torch.float16  # the interpreter has no bfloat16 arithmetic
TOLERANCE = 6e-3 if HAS_GPU else 1e-3
ROLES = {"qkv": (1e-5, False), "gate": (1e-5, True), "add": (None, False)}
PLANS = [
    LIBRARY,
    Plan("sliced", 8, 16, 128, 4, 3, fuses_norm=True),
    Plan("sliced", 16, 16, 64, 4, 3, prefetch=1, fuses_norm=True),
    Plan("sliced", 32, 8, 64, 4, 3),
    Plan("streaming", 64, 32, 64, 4, 3, fuses_norm=True),
    Plan("streaming", 128, 32, 64, 4, 3),
    Plan("persistent", 64, 64, 64, 4, 3),
    Plan("persistent", 128, 64, 64, 4, 3, fuses_norm=True),
]
REAL_SHAPES = [
    (role, *shape)
    for hidden, ffn in ((1024, 4096), (2048, 6144))
    for role, *shape in (
        ("qkv", 2560, hidden),
        ("add", hidden, 2048),
        ("gate", 2 * ffn, hidden),
        ("add", hidden, ffn),
    )
]


def check(run, draw, role, rows, outputs, inputs, fp8=False):
    matrix = Matrix(draw(outputs, inputs, dtype=HALF, scale=inputs**-0.5), *ROLES[role])
    exact = matrix.quantized() if fp8 else Matrix(matrix.weight.float(), *ROLES[role])
    x = draw(rows, inputs, dtype=HALF, scale=3)
    # The row after the last must stay as it is.
    stream = draw(rows + 1, outputs, dtype=HALF) if role == "add" else None
    before = None if stream is None else stream.float()

    got = run(x, exact if fp8 else matrix, None if stream is None else stream[:rows])

    wanted = linear_torch(x.float(), exact, None if before is None else before[:rows].clone())
    assert relative_error(got, wanted) < (0.012 if fp8 else TOLERANCE)
    if stream is not None:
        assert got.data_ptr() == stream.data_ptr()
        assert torch.equal(stream[rows].float(), before[rows])


@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: f"{plan.kernel}{plan.block_m}")
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("rows", [1, 22, 131])
def test_each_plan_matches_the_definition(draw, plan, role, rows):
    if plan.kernel == "persistent" and HAS_GPU and torch.cuda.get_device_capability()[0] < 9:
        pytest.skip("needs Hopper's copy engine")
    check(lambda *args: run_plan(plan, *args), draw, role, rows, 128, 256)


@pytest.mark.gpu
@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize(("role", "outputs", "inputs"), REAL_SHAPES)
def test_the_chosen_plans_match_at_the_real_sizes(draw, role, outputs, inputs, fp8):
    if fp8 and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8")
    for rows in (1, *(limit - 3 for limit in ROW_CLASSES)):
        check(linear_triton, draw, role, rows, outputs, inputs, fp8)


@pytest.mark.parametrize("eps", [None, 1e-5])
def test_rounding_to_fp8_keeps_each_rows_scale(draw, eps):
    x = draw(5, 192, dtype=HALF) * torch.tensor([[1e-3], [1], [300], [0], [7]]).to(
        draw(1).device, HALF
    )
    (got, scale), (wanted, wanted_scale) = (
        quantize(x, eps) for quantize in (rowwise.quantize_triton, rowwise.quantize_torch)
    )
    torch.testing.assert_close(scale, wanted_scale)
    assert not got[3].float().any()
    # The interpreter rounds to FP8 less exactly than the hardware does.
    assert relative_error(got.float(), wanted.float()) < (0.01 if HAS_GPU else 0.15)


@pytest.mark.parametrize("table", sorted(SHIPPED.iterdir()), ids=lambda path: path.stem)
def test_every_tuned_tile_divides_its_weights(table):
    products = {k: v for k, v in json.loads(table.read_text()).items() if " float16" not in k}
    assert len(products) == 2 * len(REAL_SHAPES)
    for key, choices in products.items():
        outputs, inputs = map(int, key.split()[0].split("x"))
        for most_rows, fields in choices:
            plan = Plan(*fields)
            assert most_rows in ROW_CLASSES  # start-up compiles for exactly these
            assert plan == LIBRARY or outputs % plan.block_n == inputs % plan.block_k == 0
