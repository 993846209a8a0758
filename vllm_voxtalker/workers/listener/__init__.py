"""The recogniser: when each word is said, whether it is, and what a clip says."""
