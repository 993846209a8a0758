"""Making a clip to clone out of a recording as people make it."""
