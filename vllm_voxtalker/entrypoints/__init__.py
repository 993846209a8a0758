"""The ways in. Each only translates its protocol, and holds no policy."""
