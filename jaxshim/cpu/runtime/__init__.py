"""Runtime support for the CPU drivers: plans, threads, the library, and route selection."""
