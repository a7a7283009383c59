"""Applications, written in plain JAX or with a library's public API, and not tuned to jaxshim.

Each is written for one item of its batch. Third-party libraries are imported on first use.
"""
