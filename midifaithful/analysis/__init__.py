"""What is measured on notes: the key, the chords and the role of each part."""
