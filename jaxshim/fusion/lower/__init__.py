"""Translates the nodes of a region into a program for one item."""
