"""Cartesia's protocol, mapped onto `speech/`."""
