"""`voxtalker book`."""
