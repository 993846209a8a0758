"""Processes of our own beside the API workers: the audio encoders and the Whisper listener."""
