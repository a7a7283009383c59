# The kernels of guards.cu, residual_checks.cu and vectors.cu, for `count` matrices at a time.

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.types cimport DType, get_item_size
from jaxshim.gpu.runtime.interface cimport MaxMagnitudes, Part, Scaling, View
from jaxshim.gpu.runtime.queue cimport Queue

cdef struct Guard:
    Queue* queue
    DType dtype
    int64_t count  # at most the value from `open_guard`
    MaxMagnitudes* sizes
    void* column_sizes  # NULL unless `enable_column_scaling` was called
    int32_t* info  # set by `finish_values` or `finish_eigenvalues`
    int band  # a matrix within this bandwidth is not perturbed

cdef Guard open_guard(Queue* queue, DType dtype, int64_t batch, int64_t entries) noexcept nogil
cdef Guard slice_guard(const Guard* guard, int64_t start, int64_t count) noexcept nogil
cdef void enable_column_scaling(Guard* guard, int64_t columns) noexcept nogil
cdef void* allocate_per_matrix(const Guard* guard, int64_t entries) noexcept nogil
cdef void scale_and_copy(const Guard* guard, View source, View destination, Part part,
                         Scaling scaling) noexcept nogil
cdef void copy_matrices(const Guard* guard, View source, View destination, Part part,
                        Scaling scaling) noexcept nogil
# The checks set a positive `info` for a wrong result. Call them before the `finish_` functions.
cdef void* allocate_for_checks(const Guard* guard, int64_t n) noexcept nogil
cdef void check_eigenpairs(const Guard* guard, View a, const void* values, const void* vectors,
                           void* scratch, int32_t* info) noexcept nogil
cdef void check_eigenvalues(const Guard* guard, View a, bint is_hermitian, const void* values,
                            void* scratch, int32_t* info) noexcept nogil
cdef void finish_eigenvalues(Guard* guard, int n, void* values, void* vectors,
                             int32_t* info) noexcept nogil
cdef void finish_values(Guard* guard, int64_t length, void* values, int32_t* info) noexcept nogil
# Copies the vectors to the results with normalized phases. `left` and `right` are overwritten.
cdef void finish_vectors(const Guard* guard, View left, View to_left, View right,
                         View to_right) noexcept nogil
cdef void right_multiply(const Guard* guard, View q, View u) noexcept nogil
cdef void set_identity(Queue* queue, DType dtype, int64_t batch, int64_t rows, int64_t columns,
                       void* a) noexcept nogil


cdef inline View view_row_major(const void* data, int64_t rows, int64_t columns) noexcept nogil:
    return View(data, rows, columns, rows * columns, columns, 1, False)


cdef inline View view_column_major(const void* data, int64_t rows, int64_t columns) noexcept nogil:
    return View(data, rows, columns, rows * columns, 1, rows, False)


cdef inline View transpose_view(View a) noexcept nogil:
    return View(a.data, a.columns, a.rows, a.matrix_stride, a.column_stride, a.row_stride,
                a.is_conjugated)


cdef inline View flip_rows(View a, DType dtype) noexcept nogil:
    a.data = <const char*>a.data + (a.rows - 1) * a.row_stride * <int64_t>get_item_size(dtype)
    a.row_stride = -a.row_stride
    return a
