"""Scoring against truth: AP, miss rate and curves."""
