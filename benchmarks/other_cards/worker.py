"""A worker that imports this chooses its kernels as for Ada. They are still built for its card."""

import os
from unittest import mock

import torch

from vllm_voxtalker.kernels.launch import architecture

os.environ["DISABLE_MMA_V3"] = "1"  # or Triton would multiply with Hopper's instructions
with mock.patch("torch.cuda.get_device_capability", return_value=(8, 9)):
    architecture(torch.device("cuda", 0))  # the answer is cached


class AsAda:
    pass
