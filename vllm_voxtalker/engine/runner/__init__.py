"""What runs in the worker: the step."""
