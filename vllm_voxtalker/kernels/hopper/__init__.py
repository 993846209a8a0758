"""Kernels in CUDA C++, for what Triton can't ask of Hopper. Other cards run the Triton ones."""
