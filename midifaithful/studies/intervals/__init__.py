"""Melody models that use interval relations."""
