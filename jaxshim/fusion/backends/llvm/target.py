"""The instruction sets, under the names of `jaxshim.cpu.settings`."""

import platform
from typing import NamedTuple

IS_X86 = platform.machine() in ("x86_64", "AMD64")


class Target(NamedTuple):
    name: str
    features: str  # as LLVM names them; no more than the precompiled kernels need
    vector_bytes: int
    has_flush_mode: bool = IS_X86  # whether XLA's flushing of subnormal numbers is reproduced


TARGETS = {
    "baseline": Target("baseline", "", 16),  # SSE2, or AArch64's Advanced SIMD
    "avx2": Target("avx2", "+avx2,+fma", 32),
    "avx512": Target("avx512", "+avx512f,+avx512dq,+avx512vl,+fma", 64),
}
