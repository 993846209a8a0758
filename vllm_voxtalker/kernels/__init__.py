"""GPU kernels, each beside the PyTorch function that defines it. Private.

A GPU always runs the kernel and a CPU the definition. No kernel tunes itself: tile sizes come
from fixed tables, and row counts are never compiled in, so start-up meets every variant.
"""
