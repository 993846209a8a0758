"""Where a text can be cut, and how long each part takes to say."""
