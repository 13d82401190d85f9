"""Collections of pieces: reading sources, building and storing datasets, and loading windows."""
