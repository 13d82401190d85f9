"""Input and output shared by all layers: files, archives, tables, validation and progress."""
