"""The page that the server hosts."""
