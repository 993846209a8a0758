"""From the passages' speech to the finished files."""
