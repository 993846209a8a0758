"""Decoding, resampling and encoding. Private; it knows nothing of the model."""
