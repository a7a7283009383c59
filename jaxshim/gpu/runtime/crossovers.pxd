# The sizes at which the fastest route changes, as measured on an NVIDIA H100 or H200.

cdef enum:
    # The maximum rows and columns of a matrix that a team keeps in registers.
    MAX_IN_REGISTERS = 32

    # Slightly above this size, cuSOLVER is faster on a single matrix.
    MAX_POTRF_IN_SHARED = 64

    # One block per matrix is faster than the whole device on each matrix in sequence if the batch
    # has one matrix per GETRF_BYTES_PER_MATRIX of a matrix's size. A rectangular shape needs one
    # more per GETRF_TALL_BYTES of a column, or GETRF_WIDE_ENTRIES of a row, beyond the square.
    GETRF_BYTES_PER_MATRIX = 450_000
    GETRF_TALL_BYTES = 1800
    GETRF_WIDE_ENTRIES = 800

    # Above this size, the kernel with a warp per band of rows is faster.
    MAX_UPDATE_IN_TEAMS = 28

    # In the time that the library factors one matrix, each thread of a team reflects
    # QR_ENTRIES_PER_STEP entries per step, and at least QR_MIN_ENTRIES in total.
    QR_ENTRIES_PER_STEP = 96
    QR_MIN_ENTRIES = 2560

    # Below this size the QR iteration finishes before the host can enqueue another call.
    MIN_JACOBI = 13
    # A batch saturates the device once it exceeds both this many matrices and this many bytes.
    MAX_JACOBI_BATCH = 132
    MAX_JACOBI_BYTES = 3 << 20

    # Above these sizes Jacobi's method is faster than the library only on a single matrix.
    MAX_SYEVD_JACOBI_FLOAT32 = 80
    MAX_SYEVD_JACOBI_FLOAT64 = 64
    MAX_SYEVD_JACOBI_COMPLEX = 48
    # Above this size the QR iteration is faster than the library only if the batch saturates the
    # device.
    MAX_SYEVD_ANY_BATCH = 32
    MIN_SYEVD_LARGE_BATCH = 300
    # The library's unbatched routine synchronizes with the device, which is measurable up to this
    # size.
    MAX_SYEVD_AS_BATCH = 256
    # Above that size, its batched routine takes at least as long as this many unbatched calls.
    MAX_SYEVD_SEQUENTIAL_BATCH = 5
    # Up to this size one block recomputes a wrong result, so no call synchronizes for the check.
    MAX_SYEVD_DEVICE_RECOMPUTE = 512

    # In the time that the library decomposes one matrix, a team processes this many rows, or this
    # many bytes of a matrix with at most GESDD_MAX_NARROW_VECTORS vectors.
    GESDD_ROWS_PER_MATRIX = 48
    GESDD_BYTES_PER_MATRIX = 32768
    GESDD_MAX_NARROW_VECTORS = 32
    # Up to this many vectors, QR followed by the own kernel is fastest on a rectangular matrix. The
    # limit is lower for singular values only, on which the library is faster.
    MAX_THIN = 64
    MAX_THIN_VALUES = 32
    MAX_GESVDJ = 1024  # gesvdj is faster up to this size, and gesvd above it

    # Up to this many entries in total, launching the guards takes longer than running them. Each
    # block can then measure a whole matrix of up to MAX_ENTRIES_MEASURED_IN_BLOCK entries.
    MAX_LAUNCH_BOUND_ENTRIES = 1 << 19
    MAX_ENTRIES_MEASURED_IN_BLOCK = 1 << 12

    # In the time that the library or the host reduces one matrix, a team reduces this many rows.
    REDUCTION_ROWS_PER_MATRIX = 60

    # Above this many rows per active thread, the host is faster than a structured kernel, unless
    # the batch has MIN_STRUCTURED_BATCH matrices. Both values are estimates.
    MAX_ROWS_PER_THREAD = 32
    MIN_STRUCTURED_BATCH = 256

    # The maximum size that gees and geev compute on the device, at any batch size.
    MAX_NONSYMMETRIC = 32
    # From MIN_GEEV_LIBRARY on, cuSOLVER is faster than the host on one matrix. Each additional
    # matrix that the host can process concurrently adds GEEV_LIBRARY_STEP to that size.
    MIN_GEEV_LIBRARY = 256
    GEEV_LIBRARY_STEP = 128
