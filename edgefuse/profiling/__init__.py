"""Latency, power and the state of the board."""
