"""Keys, whose they are, and each tenant's share of the server."""
