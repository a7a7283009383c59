"""Reads a jaxpr into a graph of nodes."""
