from libc.stdint cimport int64_t

from jaxshim.core.problems cimport Gees
from jaxshim.core.types cimport Context, DType, Status
from jaxshim.gpu.runtime.team_launch cimport LaunchRequirements


cdef Status run_gees(const Context* gpu, const Gees* p) noexcept nogil
# For the kernels in small/nonsymmetric.cu.
cdef LaunchRequirements get_schur_requirements(DType dtype, int64_t batch, int64_t n,
                                               bint for_geev) noexcept nogil
cdef bint fits_own_kernel(LaunchRequirements requirements, int64_t n) noexcept nogil
