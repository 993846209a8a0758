"""The speech API for the commands, on a server or in this process."""
