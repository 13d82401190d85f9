"""Continuation and infilling with a trained model. `generators` has the interface to a view."""
