"""The release's architecture, without its weights."""

import torch

from benchmarks.random_checkpoint import release_config, release_tensors
from vllm_voxtalker.kernels.paged_attention import Pages, attend_paged
from vllm_voxtalker.model.adapter_bank import NO_ADAPTERS
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.networks import Networks
from vllm_voxtalker.model.transformer import Precision

BF16 = Precision(torch.bfloat16)


def meta_tensors(layers=None):
    return {name: torch.empty(shape, device="meta") for _, name, shape in release_tensors(layers)}


def attend_to_nothing(qkv, positions, table):
    """The attention of a step that is all padding."""
    with torch.device("meta"):
        index = torch.empty(1, 2, dtype=torch.int32)
        pages = Pages(qkv.new_empty(1, 2, 16, 256), positions, index[0], index)
    return attend_paged(qkv, positions, table, pages)


def meta_networks(precision=BF16, layers=None, tensors=None, merged=None, bank=NO_ADAPTERS):
    config = VoxConfig.model_validate(release_config(layers))
    checkpoint = Checkpoint((tensors or meta_tensors(layers)).items(), torch.device("meta"), merged)
    attentions = [attend_to_nothing] * (config.scaffold.layers + config.residual.layers)
    return Networks(checkpoint, config, attentions, 64, precision, torch.float16, bank=bank)
