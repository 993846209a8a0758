"""From samples to the bytes of a stream or a file."""
