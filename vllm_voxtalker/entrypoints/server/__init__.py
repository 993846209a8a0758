"""The HTTP and WebSocket routes. Private; they only translate to and from `speech`."""
