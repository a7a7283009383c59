"""Runs the native code of fused regions. `jaxshim.fusion` generates it."""
