"""Functions that are written once, as formulas over simpler operations."""
