"""Speaking text that is still being written. Each protocol of sockets maps onto this."""
