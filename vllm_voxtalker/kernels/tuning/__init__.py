"""Times candidate plans on the card at hand, and keeps the fastest."""
