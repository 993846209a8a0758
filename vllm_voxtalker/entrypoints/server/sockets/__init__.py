"""What all WebSockets have, whatever their protocol: pace, deadlines, limits and draining."""
