"""What runs in the API process, or in the caller's."""
