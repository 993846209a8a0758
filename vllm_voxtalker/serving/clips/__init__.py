"""Where a speaker's clip comes from: a request, an upload or the stored voices."""
