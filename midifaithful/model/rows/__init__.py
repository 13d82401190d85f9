"""The model of the views whose positions are rows: its tracker, features, input and heads."""
