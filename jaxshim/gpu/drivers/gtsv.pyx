"""Tridiagonal systems on the GPU. Those that exceed shared memory are solved on the host."""

from libc.stdint cimport int64_t

from jaxshim.cpu.drivers.gtsv cimport plan_gtsv
from jaxshim.gpu.runtime.host_fallback cimport Planner, run_on_host
from jaxshim.gpu.runtime.interface cimport WorkspaceLayout, pack_arguments
from jaxshim.gpu.runtime.queue cimport TOO_LARGE, Queue, close_queue, fill_with_zeros, open_queue
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    LaunchRequirements,
    fits_in_shared,
    launch_team_kernel,
    should_use_team_kernel,
)


cdef extern from "jaxshim/gpu/device/interface.h" nogil:
    WorkspaceLayout get_gtsv_layout(int64_t n, int64_t k)


cdef Status run_gtsv(const Context* gpu, const Gtsv* p) noexcept nogil:
    cdef Queue queue
    cdef Gtsv host_problem = p[0]
    cdef LaunchRequirements requirements = LaunchRequirements(
        p.dtype, p.batch, get_gtsv_layout(p.n, p.k).entries, BYTES_PER_THREAD, p.k, False)
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if p.n == 0:
        fill_with_zeros(&queue, p.info, p.batch)
    elif fits_in_shared(requirements) and should_use_team_kernel(requirements, True):
        launch_team_kernel(&queue, requirements, pack_arguments(p),
                           "device/small/gtsv.cu:gtsv_in_teams", "%d, %d", <int>p.n, <int>p.k)
    else:
        run_on_host(&queue, TOO_LARGE, <Planner>plan_gtsv, &host_problem)
    return close_queue(&queue)
