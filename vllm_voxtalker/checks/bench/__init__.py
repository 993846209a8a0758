"""`voxtalker bench`."""
