"""What crosses from one of vLLM's processes to another."""
