"""Processes of our own beside an API worker: the audio encoders and the Whisper listener."""
