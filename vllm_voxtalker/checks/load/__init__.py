"""`voxtalker load`."""
