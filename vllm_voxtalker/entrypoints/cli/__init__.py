"""The `voxtalker` command. It imports vLLM only to run an engine of its own."""
