"""What the HTTP and WebSocket routes share, such as keys, errors and the request log."""
