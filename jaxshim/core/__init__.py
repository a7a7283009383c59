"""Code shared by both platforms: types, the platform-independent call, and its front ends."""
