"""Generation with a model of the views whose positions are rows."""
