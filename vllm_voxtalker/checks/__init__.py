"""Commands that check a server or a checkpoint. The rest of the package never imports them."""
