"""Banded Cholesky factorization and solve on the CPU. LAPACK's solve is no faster."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport PBTRS, slice_pbtrf
from jaxshim.cpu.runtime.crossovers cimport BAND_SIZES, should_use_lanes, should_use_scalars
from jaxshim.cpu.runtime.elements cimport fill_nan, get_entry, set_entry
from jaxshim.cpu.runtime.layout cimport TRANSPOSE, copy_matrix
from jaxshim.cpu.runtime.library cimport Integer, get_library
from jaxshim.cpu.runtime.plan cimport Resources, Work, choose_kernel_plan, make_library_plan

cdef enum:
    MAX_SCALAR_DIAGONALS = 24  # for one matrix at a time


cdef Plan plan_pbtrf(const Pbtrf* p) noexcept nogil:
    cdef bint solves = p.routine == PBTRS
    cdef double n = p.n, step = 4.0 * p.m * p.k if solves else <double>p.m * p.m
    cdef Work work = Work(p.dtype, 0 if solves and n * p.k == 0 else p.batch, 2 * n * (p.m + p.k),
                          n * (step + 64))
    if (solves or p.n == 0 or should_use_scalars(p.m, MAX_SCALAR_DIAGONALS)
            or should_use_lanes(&BAND_SIZES, p.dtype, p.batch, p.n, p.m)):
        return choose_kernel_plan(p, work, &BAND_SIZES, p.n, p.m + p.k)
    return make_library_plan(run_library, p, work, p.m * p.n)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Pbtrf p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_pbtrf(<const Pbtrf*>problem, i, 1)
        p.info[0] = factor_one(&p, resources)
        if p.info[0] != 0:
            fill_nan(p.dtype, p.c, p.m * p.n)


cdef int32_t factor_one(const Pbtrf* p, const Resources* resources) noexcept nogil:
    cdef Integer d, j, m = p.m, n = p.n, kd = p.m - 1, diagonal = 0 if p.lower else kd, info = 0
    cdef void* band = resources.workspace
    copy_matrix(resources, TRANSPOSE, p.dtype, p.ab, band, m, n)
    for j in range(n):
        set_entry(p.dtype, band, j * m + diagonal, get_entry(p.dtype, band, j * m + diagonal).real)
    get_library().pbtrf[<int>p.dtype]("L" if p.lower else "U", &n, &kd, band, &m, &info)
    for j in range(info - 1 if info > 0 else n):  # LAPACK accepts a NaN pivot
        if not get_entry(p.dtype, band, j * m + diagonal).real > 0:
            return <int32_t>j + 1
    copy_matrix(resources, TRANSPOSE, p.dtype, band, p.c, n, m)
    for d in range(1, m):  # the corner that is outside the matrix
        for j in range(min(d, n)):
            set_entry(p.dtype, p.c, d * n + n - 1 - j if p.lower else (kd - d) * n + j, 0)
    return <int32_t>info
