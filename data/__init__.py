"""Scales, rhythms, presets and demo music."""
