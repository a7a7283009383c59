"""The routines that have a shared-memory kernel, and fall back to the host for larger matrices."""

from libc.stdint cimport int64_t
from libc.stdio cimport snprintf

from jaxshim.core.problems cimport GEQP3, GEQRF, PBTRS, SYTRS, Problem
from jaxshim.core.status cimport va_end, va_list, va_start, vsnprintf
from jaxshim.cpu.drivers.gbsv cimport plan_gbsv
from jaxshim.cpu.drivers.ormqr cimport plan_ormqr
from jaxshim.cpu.drivers.pbtrf cimport plan_pbtrf
from jaxshim.cpu.drivers.pstrf cimport plan_pstrf
from jaxshim.cpu.drivers.qr cimport plan_qr
from jaxshim.cpu.drivers.sytrf cimport plan_sytrf
from jaxshim.cpu.drivers.sytrs cimport plan_sytrs
from jaxshim.cpu.drivers.trfun cimport plan_trfun
from jaxshim.cpu.drivers.trsyl cimport plan_trsyl
from jaxshim.gpu.runtime.crossovers cimport MAX_ROWS_PER_THREAD, MIN_STRUCTURED_BATCH
from jaxshim.gpu.runtime.host_fallback cimport Planner, run_on_host
from jaxshim.gpu.runtime.interface cimport (
    WARP,
    Arguments,
    WorkspaceLayout,
    get_qr_layout,
    pack_arguments,
)
from jaxshim.gpu.runtime.queue cimport TOO_LARGE, Queue, close_queue, open_queue
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    LaunchRequirements,
    fits_in_shared,
    launch_team_kernel,
    should_use_team_kernel,
)


cdef extern from "jaxshim/gpu/device/interface.h" nogil:
    WorkspaceLayout get_ormqr_layout(int64_t m, int64_t n, int64_t k, int64_t r, bint left)
    WorkspaceLayout get_symmetric_layout(int64_t n)
    WorkspaceLayout get_sytrs_layout(int64_t n, int64_t k)
    WorkspaceLayout get_unpack_ldl_layout(int64_t n)
    WorkspaceLayout get_band_layout(int64_t m, int64_t n, int64_t k)
    WorkspaceLayout get_gbsv_layout(int64_t m, int64_t n, int64_t k, int64_t kl)
    WorkspaceLayout get_trsyl_layout(int64_t m, int64_t n)
    WorkspaceLayout get_trfun_layout(int64_t n)

cdef struct KernelSpec:
    Planner host_planner
    int64_t entries  # the size of its `WorkspaceLayout`
    int64_t min_dimension, max_dimension  # of its sizes
    int64_t width  # the maximum number of threads that it can use


cdef int get_separate_r_rows(const Qr* p) noexcept nogil:
    """Return `RRows` for `qr_in_teams`: `p.r_rows`, or 0 if R is stored with the reflectors."""
    return 0 if p.routine in (GEQRF, GEQP3) else <int>p.r_rows


cdef Status run_geqp3(const Context* gpu, const Qr* problem) noexcept nogil:
    cdef Qr p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_qr,
                                      get_qr_layout(p.m, p.n, p.k, p.q_columns, True).entries, p.k,
                                      max(p.m, p.n), max(p.n, p.q_columns))
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "orthogonal.cu:qr",
                              "%d, %d, %d, %d, %d, 1, 1", <int>p.m, <int>p.n, <int>p.k,
                              <int>p.q_columns, get_separate_r_rows(&p))


cdef Status run_ormqr(const Context* gpu, const Ormqr* problem) noexcept nogil:
    cdef Ormqr p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_ormqr,
                                      get_ormqr_layout(p.m, p.n, p.k, p.r, p.left).entries,
                                      min(p.k, p.r), max(p.m, p.r), p.r)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:ormqr",
                              "%d, %d, %d, %d, %d", <int>p.m, <int>p.n, <int>p.k, <int>p.r,
                              p.left != 0)


cdef Status run_pstrf(const Context* gpu, const Pstrf* problem) noexcept nogil:
    cdef Pstrf p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_pstrf, get_symmetric_layout(p.n).entries, p.n,
                                      p.n, p.n)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:pstrf", "%d, %d",
                              <int>p.n, p.lower != 0)


cdef Status run_sytrf(const Context* gpu, const Sytrf* problem) noexcept nogil:
    cdef Sytrf p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_sytrf, get_symmetric_layout(p.n).entries, p.n,
                                      p.n, p.n)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:sytrf", "%d, %d",
                              <int>p.n, p.lower != 0)


cdef Status run_sytrs(const Context* gpu, const Sytrs* problem) noexcept nogil:
    cdef Sytrs p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_sytrs, get_unpack_ldl_layout(p.n).entries, p.n,
                                      p.n, p.n)
    if p.routine == SYTRS:
        spec = KernelSpec(spec.host_planner, get_sytrs_layout(p.n, p.k).entries, min(p.n, p.k), p.n,
                          p.k)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:sytrs",
                              "%d, %d, %d", <int>p.n, <int>p.k, p.lower != 0)


cdef Status run_gbsv(const Context* gpu, const Gbsv* problem) noexcept nogil:
    cdef Gbsv p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_gbsv,
                                      get_gbsv_layout(p.m, p.n, p.k, p.kl).entries, min(p.n, p.k),
                                      max(p.m, p.n, p.k), 1)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:gbsv",
                              "%d, %d, %d, %d", <int>p.m, <int>p.n, <int>p.k, <int>p.kl)


cdef Status run_pbtrf(const Context* gpu, const Pbtrf* problem) noexcept nogil:
    cdef Pbtrf p = problem[0]
    cdef int64_t width = p.k if p.routine == PBTRS else 1
    cdef KernelSpec spec = KernelSpec(<Planner>plan_pbtrf, get_band_layout(p.m, p.n, p.k).entries,
                                      min(p.n, width), max(p.m, p.n), width)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:pbtrf",
                              "%d, %d, %d, %d", <int>p.m, <int>p.n, <int>p.k, p.lower != 0)


cdef Status run_trsyl(const Context* gpu, const Trsyl* problem) noexcept nogil:
    cdef Trsyl p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_trsyl, get_trsyl_layout(p.m, p.n).entries,
                                      min(p.m, p.n), max(p.m, p.n), 1)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:trsyl", "%d, %d",
                              <int>p.m, <int>p.n)


cdef Status run_trfun(const Context* gpu, const Trfun* problem) noexcept nogil:
    cdef Trfun p = problem[0]
    cdef KernelSpec spec = KernelSpec(<Planner>plan_trfun, get_trfun_layout(p.n).entries, p.n, p.n,
                                      1)
    return run_kernel_or_host(gpu, &p, pack_arguments(&p), spec, "structured.cu:trfun", "%d, %d",
                              <int>p.n, p.logarithm != 0)


cdef Status run_kernel_or_host(const Context* gpu, void* problem, Arguments arguments,
                               KernelSpec spec, const char* name, const char* sizes,
                               ...) noexcept nogil:
    """Run `problem` by the kernel `name`, or on the host, and return the status.

    `sizes` is a printf-style format for the kernel's template arguments.
    """
    cdef const Problem* p = <const Problem*>problem
    cdef LaunchRequirements requirements = LaunchRequirements(
        p.dtype, p.batch, spec.entries, BYTES_PER_THREAD, min(spec.width, WARP), False)
    cdef bint is_faster = (spec.max_dimension <= MAX_ROWS_PER_THREAD * requirements.width
                           or p.batch >= MIN_STRUCTURED_BATCH)
    cdef char[100] kernel, text
    cdef va_list values
    cdef Queue queue
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if (spec.min_dimension > 0
            and fits_in_shared(requirements) and should_use_team_kernel(requirements, is_faster)):
        va_start(values, sizes)
        vsnprintf(text, sizeof(text), sizes, values)
        va_end(values)
        snprintf(kernel, sizeof(kernel), "device/small/%s_in_teams", name)
        launch_team_kernel(&queue, requirements, arguments, kernel, "%s", text)
    else:
        run_on_host(&queue, TOO_LARGE, spec.host_planner, problem)
    return close_queue(&queue)
