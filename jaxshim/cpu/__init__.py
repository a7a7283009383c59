"""The CPU platform. Only `jaxshim.cpu.lapack` is public, through `cimport`."""
