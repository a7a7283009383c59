from jaxshim.core.problems cimport Gemm
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_gemm(const Gemm* p) noexcept nogil
