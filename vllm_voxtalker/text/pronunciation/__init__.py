"""Respelling prose: lexicons, and figures put into words."""
