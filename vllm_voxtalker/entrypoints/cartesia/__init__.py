"""Cartesia's protocol, mapped onto `serving/`."""
