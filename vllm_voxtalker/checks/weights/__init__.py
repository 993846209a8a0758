"""`voxtalker real-weights`."""
