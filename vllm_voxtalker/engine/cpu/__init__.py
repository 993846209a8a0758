"""Runs the official CUDA wheel of vLLM with no GPU, through the same runner and scheduler."""
