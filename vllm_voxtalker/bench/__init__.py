"""Checks of a server or a checkpoint. Only the command line imports them."""
