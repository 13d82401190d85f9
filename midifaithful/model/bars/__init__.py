"""The model of the bars view: its memory of the piece, its facts, and its input and heads."""
