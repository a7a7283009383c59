"""Divides a graph into regions and the steps that remain for XLA."""
