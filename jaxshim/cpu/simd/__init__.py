"""The vector kernels, which are compiled once for each instruction set."""
