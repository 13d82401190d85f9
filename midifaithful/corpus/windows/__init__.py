"""How each kind of view is laid out, so that any window and its state is a cheap read."""
