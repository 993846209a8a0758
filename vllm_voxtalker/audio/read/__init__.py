"""From a clip's bytes to checked samples."""
