"""What all WebSockets have, whatever their protocol: pace, deadlines, places and draining."""
