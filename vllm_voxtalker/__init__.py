"""Speech from VoxCPM2 with stock vLLM."""
