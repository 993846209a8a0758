"""From what a user asks for to engine requests. Private."""
