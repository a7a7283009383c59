# Types shared by every layer. `Status` and `Context` appear in public signatures, so their names,
# layout and location in this file are fixed.

ctypedef int Status

cdef struct Context:
    int device
    void* stream
    # Device memory for use on `stream`, aligned to 16 bytes; NULL on failure.
    void* (*allocate)(void* allocator, size_t size) noexcept nogil
    # Called while work that uses the memory may still be queued on `stream`.
    void (*release)(void* allocator, void* memory, size_t size) noexcept nogil
    void* allocator

ctypedef double complex cdouble

# The first four index every per-dtype table, in LAPACK's s, d, c, z order.
cdef enum DType:
    FLOAT32
    FLOAT64
    COMPLEX64
    COMPLEX128
    INT32
    INT64  # this and the next only in fused regions
    BOOL
    UNSUPPORTED

# LAPACK, cuSOLVER and the pivots all count rows and columns in 32 bits.
cdef enum:
    MAX_DIMENSION = 2147483647


cdef inline bint is_complex(DType dtype) noexcept nogil:
    return dtype == COMPLEX64 or dtype == COMPLEX128


cdef inline bint is_region_dtype(long long code, DType dtype) noexcept nogil:
    """Return whether `code` is the index of `dtype` in `_ARRAY_DTYPES` of regions.py."""
    cdef DType[7] dtypes = [FLOAT32, FLOAT64, INT32, INT64, BOOL, COMPLEX64, COMPLEX128]
    return 0 <= code < 7 and dtypes[code] == dtype


cdef inline DType get_real_dtype(DType dtype) noexcept nogil:
    return FLOAT32 if dtype == FLOAT32 or dtype == COMPLEX64 else FLOAT64


cdef inline DType get_complex_dtype(DType dtype) noexcept nogil:
    return COMPLEX64 if get_real_dtype(dtype) == FLOAT32 else COMPLEX128


cdef inline size_t get_item_size(DType dtype) noexcept nogil:
    if dtype == COMPLEX128:
        return 16
    return 8 if dtype == FLOAT64 or dtype == COMPLEX64 else 4


cdef inline void* advance(const void* data, size_t count, DType dtype) noexcept nogil:
    """Return `data` advanced by `count` elements of `dtype`. An omitted array stays NULL."""
    return <char*>data + count * get_item_size(dtype) if data != NULL else NULL
