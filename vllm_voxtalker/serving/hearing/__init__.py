"""What a request gets from hearing its own speech: word times, and checked takes."""
