"""Kernels in CUDA C++ that need nothing newer than Ampere, and so run on every supported card."""
