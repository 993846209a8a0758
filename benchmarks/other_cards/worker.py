"""A worker that imports this chooses its kernels as for Ada. They are still built for its card."""

from unittest import mock

import torch

from vllm_voxtalker.kernels.launch import architecture

with mock.patch("torch.cuda.get_device_capability", return_value=(8, 9)):
    architecture(torch.device("cuda", 0))  # the answer is cached


class AsAda:
    pass
