"""Same-song detection across a corpus, from the music and from file names."""
