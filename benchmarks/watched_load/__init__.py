"""The load check on a server of its own, whose memory and log are watched."""
