"""Thin commands over the API."""
