"""How well the listener hears, and what it costs."""
