"""Embeddings, attention, heads and interval relations."""
