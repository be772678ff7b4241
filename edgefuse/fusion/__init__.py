"""Pairing boxes and combining their evidence. It knows only boxes and scores."""
