from libc.stdint cimport int64_t

from jaxshim.core.types cimport DType, cdouble, is_complex
from jaxshim.cpu.runtime.elements cimport get_component, get_entry


# Returns ‖A V - V W‖ / (‖A‖ ‖V‖) in ulps, for right eigenvectors or left ones; Inf instead of NaN.
# All arrays are column-major, in the format of LAPACK's geev: a real matrix's `w` has the n real
# parts and then the imaginary ones. `scratch` holds n x n entries.
cdef double compute_eigenvector_error(DType dtype, bint are_left, int n, const void* a,
                                      const void* w, const void* v, void* scratch) noexcept nogil
# Returns a lower bound on the backward error of eigenvalues alone, in ulps, for the same format.
cdef double compute_eigenvalue_error(DType dtype, int n, const void* a,
                                     const void* w) noexcept nogil

# Returns whether each column of a column-major n x n matrix has norm 1, to working precision.
cdef bint has_unit_columns(DType dtype, int64_t n, const void* z) noexcept nogil

# Returns whether Zᴴ Z preserves a probe vector, which detects columns that are not orthonormal. Z
# is column-major and m x n, and `scratch` holds m + n entries.
cdef bint is_probably_orthonormal(DType dtype, int m, int n, const void* z,
                                  void* scratch) noexcept nogil

# Returns whether A = Z T Zᴴ, for row-major matrices. `scratch` holds two n x n matrices.
cdef bint is_similar(DType dtype, int n, const void* a, const void* t, const void* z,
                     void* scratch) noexcept nogil


cdef inline cdouble get_eigenvalue(DType dtype, int64_t n, const void* w, int64_t j) noexcept nogil:
    """Return eigenvalue `j` of `w`, which is in the format of LAPACK's geev."""
    cdef cdouble value = get_entry(dtype, w, j)
    if not is_complex(dtype):
        value.imag = get_component(dtype, w, n + j)
    return value
