"""The makers' `voxcpm` package, made to start from this engine's noise."""

from vllm_voxtalker.bench.weights.oracle import Oracle, OracleSpeech, variant

__all__ = ["Oracle", "OracleSpeech", "variant"]
