"""Generation with a model of the `bars` view."""
