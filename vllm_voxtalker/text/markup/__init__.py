"""Markdown, tags and directions: from the text as written to prose."""
