"""Count regression with each head."""
