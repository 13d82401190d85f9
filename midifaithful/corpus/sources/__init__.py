"""Reading MIDI files and their metadata tables from directories, archives and datasets."""
