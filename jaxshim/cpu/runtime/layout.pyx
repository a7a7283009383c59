"""Copies one matrix between the row-major layout and the library's.

The library works on a large matrix with many threads, so that a serial copy around it would cost as
much as the factorization. Bands of rows are therefore copied in parallel.
"""

from libc.string cimport memcpy, memset

from jaxshim.core.status cimport OK
from jaxshim.core.types cimport Status, advance, cdouble, get_item_size
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.threads cimport parallel_for


cdef extern from "jaxshim/cpu/simd/float_mode.h" nogil:
    void clear_upper_halves()

cdef enum:
    BAND_ROWS = 64  # rows of a band, and columns of a tile
    STRIP_ROWS = 8  # rows that fit the ways of one cache set, however long they are
    RUN_LENGTH = 16  # entries along a thin matrix
    MAX_VECTOR_BYTES = 64  # bytes
    BYTES_PER_THREAD = 256 * 1024

# Copying an entry depends only on its size.
ctypedef fused Entry:
    float
    double
    cdouble

cdef struct CopyTask:
    CopyMode mode
    DType dtype
    const void* source
    void* destination
    int64_t rows
    int64_t columns
    int64_t left  # only TRANSPOSE takes fewer than all columns
    int64_t right


cdef void copy_matrix(const Resources* resources, CopyMode mode, DType dtype, const void* source,
                      void* destination, int64_t rows, int64_t columns) noexcept nogil:
    cdef CopyTask task = CopyTask(mode, dtype, source, destination, rows, columns, 0, columns)
    cdef int64_t size = rows * columns * get_item_size(dtype)
    cdef int64_t threads = min(resources.threads, size // BYTES_PER_THREAD)
    clear_upper_halves()  # here, since a copy runs between any two library calls
    if mode == COPY and source == destination:
        return
    if threads <= 1:
        process_rows(&task, 0, rows)
    elif mode == TRANSPOSE and columns > 2 * rows:
        parallel_for(resources.pool, threads, columns, choose_chunk_size(columns, threads),
                     process_columns, &task, NULL)
    else:
        parallel_for(resources.pool, threads, rows, choose_chunk_size(rows, threads), process_rows,
                     &task, NULL)


cdef void copy_square(DType dtype, const void* source, int64_t source_columns, void* destination,
                      int64_t destination_columns, int64_t rows) noexcept nogil:
    cdef int64_t i
    for i in range(rows):
        memcpy(advance(destination, i * destination_columns, dtype),
               advance(source, i * source_columns, dtype), rows * get_item_size(dtype))


cdef inline int64_t choose_chunk_size(int64_t total, int64_t threads) noexcept nogil:
    return BAND_ROWS * (1 + total // (8 * threads * BAND_ROWS))


cdef Status process_columns(const void* data, int64_t start, int64_t stop) noexcept nogil:
    cdef CopyTask task = (<const CopyTask*>data)[0]
    task.left, task.right = start, stop
    return process_rows(&task, 0, task.rows)


cdef Status process_rows(const void* data, int64_t start, int64_t stop) noexcept nogil:
    cdef const CopyTask* task = <const CopyTask*>data
    if task.mode == COPY or task.mode == COPY_UPPER:
        copy_rows(task, start, stop)
    elif get_item_size(task.dtype) == sizeof(float):
        transpose_rows(task[0], <float*>task.destination, start, stop)
    elif get_item_size(task.dtype) == sizeof(double):
        transpose_rows(task[0], <double*>task.destination, start, stop)
    else:
        transpose_rows(task[0], <cdouble*>task.destination, start, stop)
    return OK


cdef void copy_rows(const CopyTask* task, int64_t start, int64_t stop) noexcept nogil:
    cdef int64_t i, n = task.columns
    cdef size_t size = get_item_size(task.dtype)
    if task.mode == COPY:
        memcpy(advance(task.destination, start * n, task.dtype),
               advance(task.source, start * n, task.dtype), (stop - start) * n * size)
    else:
        for i in range(start, stop):
            memset(advance(task.destination, i * n, task.dtype), 0, min(i, n) * size)
            if task.source != task.destination and i < n:
                memcpy(advance(task.destination, i * n + i, task.dtype),
                       advance(task.source, i * n + i, task.dtype), (n - i) * size)


cdef void transpose_rows(CopyTask task, Entry* destination, int64_t start,
                         int64_t stop) noexcept nogil:
    """Transpose rows [`start`, `stop`) of `task.source` into `destination`, tile by tile."""
    cdef int64_t i, left, right, top, bottom, band = start
    cdef bint in_place = task.mode == TRANSPOSE and task.source == destination
    if task.mode == TRANSPOSE and not in_place:
        transpose_out_of_place(task, destination, start, stop)
        return
    while band < stop:
        left = 0 if task.mode == LOWER_TO_UPPER else band
        while left < (band + BAND_ROWS if task.mode == LOWER_TO_UPPER else task.right):
            top = band
            while top < min(band + BAND_ROWS, stop):
                bottom, right = min(top + STRIP_ROWS, stop), min(left + BAND_ROWS, task.right)
                if in_place:
                    exchange_strip(destination, task.rows, top, bottom, left, right)
                else:
                    mirror_strip(task, destination, top, bottom, left, right)
                top += STRIP_ROWS
            left += BAND_ROWS
        band += BAND_ROWS
    if task.mode == UPPER_TO_LOWER:
        for i in range(start, stop):
            memset(destination + i * task.columns + i + 1, 0,
                   (task.columns - i - 1) * sizeof(Entry))


cdef void transpose_out_of_place(CopyTask task, Entry* destination, int64_t top,
                                 int64_t bottom) noexcept nogil:
    """Transpose rows [`top`, `bottom`) of `task.source` into a separate `destination`.

    A thin matrix would not fill a vector, so it is copied in runs along its long side.
    """
    cdef const Entry* source = <const Entry*>task.source
    cdef int64_t i, j, m = task.rows, n = task.columns, left = task.left
    if min(m, n) * sizeof(Entry) >= MAX_VECTOR_BYTES:
        get_kernels(task.dtype).transpose(source + top * n + left, n, destination + left * m + top,
                                          m, bottom - top, task.right - left)
    elif n < m:
        while top < bottom:
            for j in range(left, task.right):
                copy_run(source + top * n + j, n, destination + j * m + top, 1, bottom - top)
            top += RUN_LENGTH
    else:
        while left < task.right:
            for i in range(top, bottom):
                copy_run(source + i * n + left, 1, destination + left * m + i, m, task.right - left)
            left += RUN_LENGTH


cdef inline void copy_run(const Entry* source, int64_t source_step, Entry* destination,
                          int64_t destination_step, int64_t remaining) noexcept nogil:
    cdef int64_t i
    if remaining >= RUN_LENGTH:  # a constant count, which the compiler unrolls
        for i in range(RUN_LENGTH):
            destination[i * destination_step] = source[i * source_step]
    else:
        for i in range(remaining):
            destination[i * destination_step] = source[i * source_step]


cdef inline void exchange_strip(Entry* a, int64_t n, int64_t top, int64_t bottom, int64_t left,
                                int64_t right) noexcept nogil:
    """Swap the entries of `a` in a strip above the diagonal with their transposed counterparts."""
    cdef int64_t i, j
    for j in range(max(left, top), right):
        if j >= bottom and bottom - top == STRIP_ROWS:
            for i in range(STRIP_ROWS):
                a[j * n + top + i], a[(top + i) * n + j] = a[(top + i) * n + j], a[j * n + top + i]
        else:
            for i in range(top, min(bottom, j)):
                a[j * n + i], a[i * n + j] = a[i * n + j], a[j * n + i]


cdef inline void mirror_strip(CopyTask task, Entry* destination, int64_t top, int64_t bottom,
                              int64_t left, int64_t right) noexcept nogil:
    cdef const Entry* source = <const Entry*>task.source
    cdef int64_t i, j, m = task.rows, n = task.columns
    cdef bint from_lower = task.mode == LOWER_TO_UPPER
    if left <= top < right:  # the square on the diagonal
        for i in range(top, bottom):
            for j in range(top if from_lower else i, i + 1 if from_lower else bottom):
                destination[j * m + i] = source[i * n + j]
    if from_lower:
        right = min(right, top)
    else:
        left = max(left, bottom)
    if bottom - top == STRIP_ROWS:  # a constant count, which the compiler unrolls
        for j in range(left, right):
            for i in range(STRIP_ROWS):
                destination[j * m + top + i] = source[(top + i) * n + j]
    else:
        while left + STRIP_ROWS <= right:  # the same, along the rows
            for i in range(top, bottom):
                for j in range(STRIP_ROWS):
                    destination[(left + j) * m + i] = source[i * n + left + j]
            left += STRIP_ROWS
        for i in range(top, bottom):
            for j in range(left, right):
                destination[j * m + i] = source[i * n + j]
