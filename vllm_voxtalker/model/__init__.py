"""VoxCPM2's prompt layout and networks. Private; nothing here imports vLLM.

Networks are plain objects built from a `Checkpoint`: their tensors are fused and folded as they
are read, so there are no parameters to match by name afterwards.
"""
