# Cython declarations of the types and constants that drivers share with kernels.

from libc.stdint cimport int64_t

cdef extern from "jaxshim/gpu/runtime/arguments.h" nogil:
    ctypedef struct Arguments:
        const void** values
        const char** types

    # Takes the address of each argument. A flag is a `uint8_t`.
    Arguments pack_arguments "JAXSHIM_PACK_ARGUMENTS"(...)

cdef extern from "jaxshim/gpu/device/interface.h" nogil:
    const int WARP "kWarp"
    const int MAX_UNROLLED "kMaxUnrolled"
    const int MESSAGE_ENTRIES "kMessageEntries"
    const int MAX_BLOCKS "kMaxBlocks"
    const int POLLING_THREAD_COUNT "kPollingThreadCount"
    const int TILE "kTile"
    const int TILE_THREADS "kTileThreads"
    const int ROW_TEAM "kRowTeam"
    const int ROWS_PER_BLOCK "kRowsPerBlock"
    const int CHECK_BYTES_PER_ROW "kCheckBytesPerRow"

    ctypedef union Scalar:
        float[2] single
        double[2] wide

    ctypedef struct Alpha:
        Scalar value
        const void* address

    ctypedef struct LaunchSlice:
        int64_t first_block
        void* workspace

    ctypedef struct StridedLayout:
        int64_t end

    ctypedef struct WorkspaceLayout:
        int64_t entries

    ctypedef struct View "Layout":
        const void* data
        int64_t rows
        int64_t columns
        int64_t matrix_stride
        int64_t row_stride
        int64_t column_stride
        int is_conjugated

    ctypedef struct MaxMagnitudes:
        pass

    ctypedef enum Part:
        FULL "kFull"
        UPPER "kUpper"
        HERMITIAN_UPPER "kHermitianUpper"
        HERMITIAN_LOWER "kHermitianLower"

    ctypedef enum Scaling:
        NO_SCALING "kNoScaling"
        SCALE "kScale"
        SCALE_AND_PERTURB "kScaleAndPerturb"
        UNSCALE_UPPER "kUnscaleUpper"

    unsigned pad_for_banks(unsigned count)
    StridedLayout make_strided_layout(int64_t start, int64_t count, int64_t length)
    WorkspaceLayout get_update_layout(int64_t n, int64_t k)
    WorkspaceLayout get_qr_layout(int64_t m, int64_t n, int64_t k, int64_t q_columns, bint pivots)
    WorkspaceLayout get_reduction_layout(int64_t n)
    WorkspaceLayout get_syevd_layout(int64_t n, bint is_complex, bint by_jacobi)
    WorkspaceLayout get_gesdd_layout(int64_t length, int64_t k, int64_t vectors, bint is_complex,
                                     bint by_jacobi)
    int64_t get_panel_row_bytes(int width, int get_item_size)
    int64_t get_row_moves_bytes(int width)
    int64_t get_mailbox_bytes(int64_t row_bytes)
