"""The GPU platform. Only `jaxshim.gpu.solver` is public, through `cimport`."""
