"""Frames from the command line, and the files written for them."""
