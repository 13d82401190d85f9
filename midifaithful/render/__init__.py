"""Piano rolls, plots and audio."""
