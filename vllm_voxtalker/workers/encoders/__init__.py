"""Encoders in processes of their own: PyAV holds the GIL too often for threads to help."""
