"""Finds the batches of a graph, and decides which nodes a region may hold."""
