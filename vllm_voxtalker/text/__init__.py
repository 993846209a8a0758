"""Strings in, strings out: cleaning, boundaries, splitting and text files. Private."""
