from libc.stdint cimport int64_t

from jaxshim.core.types cimport DType


# A column-major matrix with more rows than columns, and the arrays of its QR factorization.
cdef struct TallQr:
    DType dtype
    int m
    int n
    void* a
    void* tau
    void* scratch  # `count_blocked_qr_workspace` entries
    void* work  # geqrf's
    int64_t lwork

# Returns the entries of `scratch` for an `m` x `n` matrix, or 0 if the library alone is as fast.
cdef int64_t count_blocked_qr_workspace(DType dtype, int64_t m, int64_t n) noexcept nogil
# Computes the same results as geqrf, and leaves in `p.scratch` the T that `multiply_by_q` needs.
cdef void factor_in_blocks(const TallQr* p) noexcept nogil
# Writes Q B, where Q is m by n, and B is n by n or NULL for the identity. Overwrites R.
cdef void multiply_by_q(const TallQr* p, const void* b, void* product,
                        bint is_row_major) noexcept nogil
