"""For --worker-extension-cls: stands in for another process that fills the GPU."""

from pathlib import Path


class Neighbour:
    def lose_memory_while(self, file_exists):
        has_memory = self.has_memory_to_wake
        self.has_memory_to_wake = lambda: has_memory() and not Path(file_exists).exists()
