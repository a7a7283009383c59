"""Cholesky factorization on the CPU."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport slice_potrf
from jaxshim.cpu.runtime.crossovers cimport POTRF_SIZES, should_use_lanes
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport (
    fill_nan,
    get_entry,
    has_extreme_diagonal,
    make_diagonal_real,
)
from jaxshim.cpu.runtime.layout cimport COPY_UPPER, LOWER_TO_UPPER, UPPER_TO_LOWER, copy_matrix
from jaxshim.cpu.runtime.library cimport Integer, get_library
from jaxshim.cpu.runtime.plan cimport Resources, Work, make_lane_plan, make_library_plan

cdef enum:
    # On a small matrix MKL approximates reciprocal square roots, and fails on +Inf and on
    # subnormals.
    MAX_APPROXIMATED = 32


cdef Plan plan_potrf(const Potrf* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch if p.n > 0 or p.info else 0, 2 * n * n, n * n * n / 6)
    if should_use_lanes(&POTRF_SIZES, p.dtype, p.batch, p.n, p.n):
        return make_lane_plan(p, work)
    cdef Plan plan = make_library_plan(run_library, p, work, 0)
    plan.unblocked = p.n * p.n
    return plan


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Potrf p
    cdef int64_t i
    cdef int32_t info
    for i in range(start, stop):
        p = slice_potrf(<const Potrf*>problem, i, 1)
        info = factor_one(&p, resources) if p.n > 0 else 0
        if p.info:
            p.info[0] = info


cdef int32_t factor_one(const Potrf* p, const Resources* resources) noexcept nogil:
    """Factor the single matrix of `p`, and return its `info`."""
    cdef int64_t i
    cdef Integer n = p.n, info = 0
    cdef void* c = p.c
    # OpenBLAS is up to a third faster on its lower triangle, which is the row-major upper one. The
    # factor of the transpose is the transposed factor, so a lower triangle is only mirrored.
    copy_matrix(resources, LOWER_TO_UPPER if p.lower else COPY_UPPER, p.dtype, p.a, c, n, n)
    make_diagonal_real(p.dtype, c, n)
    if n <= MAX_APPROXIMATED and has_extreme_diagonal(p.dtype, c, n):
        info = get_kernels(p.dtype).run_scalar_potrf(n, c)
    else:
        get_library().potrf[<int>p.dtype]("L", &n, c, &n, &info)
        # OpenBLAS accepts a NaN pivot. A NaN entry always propagates to the diagonal.
        for i in range(info - 1 if info > 0 else n):
            if not get_entry(p.dtype, c, i * p.n + i).real > 0:
                info = i + 1
                break
    if info != 0:
        fill_nan(p.dtype, c, p.n * p.n)
    elif p.lower:
        copy_matrix(resources, UPPER_TO_LOWER, p.dtype, c, c, n, n)
    return <int32_t>info
