"""OpenAI's speech API and its extensions, mapped onto `serving`."""
