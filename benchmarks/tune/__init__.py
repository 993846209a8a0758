"""Times candidate plans on this Hopper GPU, and rewrites the kernels' table of plans."""
