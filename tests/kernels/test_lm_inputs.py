import pytest
import torch

from tests.support.device import DEVICE, HAS_GPU
from vllm_voxtalker.kernels import lm_inputs

WIDTH = 640  # more than one block, and not a whole number of them
DTYPES = [torch.float32, torch.bfloat16] if HAS_GPU else [torch.float32]


@pytest.fixture
def is_audio():
    return torch.tensor([True, False, False, True, False], device=DEVICE)


def with_nan(x, where):
    """Rows that must not be read: a graph's buffers hold whatever an earlier step left."""
    return x.masked_fill(where[:, None], torch.nan)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_scaffold_gets_audio_or_an_embedding_whatever_the_id(draw, is_audio, dtype):
    audio, embedding = with_nan(draw(5, WIDTH, dtype=dtype), ~is_audio), draw(9, WIDTH, dtype=dtype)
    ids = torch.tensor([2**31 - 1, 4, -1, 3, 2**30], dtype=torch.int32, device=DEVICE)
    wanted = torch.stack((audio[0], embedding[4], embedding[0], audio[3], embedding[8]))
    for run in (lm_inputs.scaffold_input_triton, lm_inputs.scaffold_input_torch):
        assert torch.equal(run(audio, is_audio, ids, embedding), wanted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_residual_input_matches_the_definition(draw, is_audio, dtype):
    audio, quantized = (with_nan(draw(5, WIDTH, dtype=dtype), ~is_audio) for _ in range(2))
    inputs = audio, is_audio, quantized, with_nan(draw(5, WIDTH, dtype=dtype), is_audio)
    got = lm_inputs.residual_input_triton(*inputs)
    assert torch.equal(got, lm_inputs.residual_input_torch(*inputs))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, of overflows
def test_every_bfloat16_snaps_to_the_definitions_level(dtype):
    bits = torch.arange(-(2**15), 2**15, device=DEVICE).short()
    x = bits.view(torch.bfloat16).to(dtype).view(-1, 4096)
    got, wanted = lm_inputs.snap_triton(x, 9), lm_inputs.snap_torch(x, 9)
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-6, equal_nan=True)
