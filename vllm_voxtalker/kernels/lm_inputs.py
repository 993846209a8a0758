"""What goes into each LM, by whether a token is text or audio, and the quantiser between them."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap

BLOCK = tl.constexpr(512)


def embed(ids: Tensor, embedding: Tensor) -> Tensor:
    # Generated positions, and the padding of a CUDA graph, hold ids outside the vocabulary.
    return F.embedding(ids.clamp(0, len(embedding) - 1), embedding)


def scaffold_input_torch(audio: Tensor, is_audio: Tensor, ids: Tensor, embedding: Tensor) -> Tensor:
    """`audio` [tokens, hidden] where `is_audio`, and elsewhere the embedding of `ids`."""
    return torch.where(is_audio[:, None], audio, embed(ids, embedding))


def snap_torch(x: Tensor, scale: float) -> Tensor:
    """The nearest multiple of 1 / `scale` to the tanh of `x` [tokens, width], found in fp32."""
    return (torch.round(torch.tanh(x.float()) * scale) / scale).to(x.dtype)


def residual_input_torch(
    audio: Tensor, is_audio: Tensor, quantized: Tensor, plain: Tensor
) -> Tensor:
    """`quantized` beside `audio` where `is_audio`, and elsewhere `plain` beside zeros."""
    halves = torch.cat((quantized, audio), 1), torch.cat((plain, torch.zeros_like(plain)), 1)
    return torch.where(is_audio[:, None], *halves)


@triton.jit
def _own_values(WIDTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's token, its columns, and which of those exist."""
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    return tl.program_id(0), column, column < WIDTH


@triton.jit
def _scaffold_input_kernel(
    audio_ptr: tl.tensor,
    is_audio_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    embedding_ptr: tl.tensor,
    words: tl.tensor,
    out_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token, column, inside = _own_values(WIDTH)
    await_inputs(OVERLAP)
    is_audio = tl.load(is_audio_ptr + token)
    word = tl.minimum(tl.maximum(tl.load(ids_ptr + token), 0), words - 1)
    audio = tl.load(audio_ptr + token * WIDTH + column, inside)
    text = tl.load(embedding_ptr + word * WIDTH + column, inside & (is_audio == 0))
    tl.store(out_ptr + token * WIDTH + column, tl.where(is_audio, audio, text), inside)


@triton.jit
def _snap_kernel(
    x_ptr: tl.tensor,
    scale: tl.tensor,
    out_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token, column, inside = _own_values(WIDTH)
    await_inputs(OVERLAP)
    x = tl.load(x_ptr + token * WIDTH + column, inside).to(tl.float32)
    level = tl.floor((2 * tl.sigmoid(2 * x) - 1) * scale + 0.5)
    tl.store(out_ptr + token * WIDTH + column, level / scale, inside)


@triton.jit
def _residual_input_kernel(
    audio_ptr: tl.tensor,
    is_audio_ptr: tl.tensor,
    quantized_ptr: tl.tensor,
    plain_ptr: tl.tensor,
    out_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token, column, inside = _own_values(WIDTH)
    source, targets = token * WIDTH + column, out_ptr + token * 2 * WIDTH + column
    await_inputs(OVERLAP)
    is_audio, audio = tl.load(is_audio_ptr + token), tl.load(audio_ptr + source, inside)
    quantized, plain = tl.load(quantized_ptr + source, inside), tl.load(plain_ptr + source, inside)
    tl.store(targets, tl.where(is_audio, quantized, plain), inside)
    tl.store(targets + WIDTH, tl.where(is_audio, audio, 0.0), inside)


def _run(kernel: triton.JITFunction, x: Tensor, *rest: Tensor | float, halves: int = 1) -> Tensor:
    tokens, width = x.shape
    out = x.new_empty(tokens, halves * width)
    kernel[tokens, triton.cdiv(width, BLOCK.value)](x, *rest, out, width, **overlap(x.device))
    return out


def scaffold_input_triton(
    audio: Tensor, is_audio: Tensor, ids: Tensor, embedding: Tensor
) -> Tensor:
    return _run(_scaffold_input_kernel, audio, is_audio, ids, embedding, len(embedding))


def snap_triton(x: Tensor, scale: float) -> Tensor:
    return _run(_snap_kernel, x, float(scale))


def residual_input_triton(
    audio: Tensor, is_audio: Tensor, quantized: Tensor, plain: Tensor
) -> Tensor:
    return _run(_residual_input_kernel, audio, is_audio, quantized, plain, halves=2)


scaffold_input = by_device(scaffold_input_torch, scaffold_input_triton)
snap = by_device(snap_torch, snap_triton)
residual_input = by_device(residual_input_torch, residual_input_triton)
