"""Transformations of a program. Each changes it in place, and `pipeline` runs them in order."""
