"""Schur decomposition on the GPU. cuSOLVER has no gees, so large or sorted ones run on the host."""

from jaxshim.core.types cimport COMPLEX128, FLOAT64, is_complex
from jaxshim.cpu.drivers.gees cimport plan_gees
from jaxshim.gpu.runtime.crossovers cimport MAX_NONSYMMETRIC
from jaxshim.gpu.runtime.host_fallback cimport Planner, run_on_host
from jaxshim.gpu.runtime.interface cimport WARP, WorkspaceLayout, pack_arguments
from jaxshim.gpu.runtime.queue cimport NO_ALTERNATIVE, Queue, close_queue, get_type_name, open_queue
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    fits_in_shared,
    launch_team_kernel,
    should_use_team_kernel,
)


cdef extern from "jaxshim/gpu/device/interface.h" nogil:
    WorkspaceLayout get_schur_layout(int64_t n, bint is_complex, bint for_geev)


cdef Status run_gees(const Context* gpu, const Gees* p) noexcept nogil:
    cdef Queue queue
    cdef Gees host_problem = p[0]
    cdef LaunchRequirements requirements = get_schur_requirements(p.dtype, p.batch, p.n, False)
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if not p.sort and fits_own_kernel(requirements, p.n):
        launch_team_kernel(&queue, requirements, pack_arguments(p),
                           "device/small/nonsymmetric.cu:gees_in_teams", "%s, %d",
                           get_type_name(p.dtype), <int>p.n)
    else:
        run_on_host(&queue, NO_ALTERNATIVE, <Planner>plan_gees, &host_problem)
    return close_queue(&queue)


cdef LaunchRequirements get_schur_requirements(DType dtype, int64_t batch, int64_t n,
                                               bint for_geev) noexcept nogil:
    return LaunchRequirements(COMPLEX128 if is_complex(dtype) else FLOAT64, batch,
                              get_schur_layout(n, is_complex(dtype), for_geev).entries,
                              BYTES_PER_THREAD, min(n, WARP), False)


cdef bint fits_own_kernel(LaunchRequirements requirements, int64_t n) noexcept nogil:
    return 0 < n <= MAX_NONSYMMETRIC and fits_in_shared(requirements) and should_use_team_kernel(
        requirements, True)
