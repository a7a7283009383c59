"""Compiles the small-matrix work in a jaxpr into programs for one item of a batch.

`frontend` reads the jaxpr, `analysis` finds its batches and what may be fused, and `partition`
forms the regions. `lower` translates each through the `rules` into the `ir`, which the `passes`
optimize. One of the `backends` then generates native code or a GPU kernel.
"""
