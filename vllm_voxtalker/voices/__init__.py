"""Voices on disk. Private; it needs no engine."""
