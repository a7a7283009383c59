from jaxshim.core.types cimport Status
from jaxshim.cpu.runtime.provider cimport Source

# Returns whether JAXSHIM_LAPACK is set.
cdef bint has_lapack_setting() noexcept nogil
# Reads the settings, and loads the library that they name, or else `default_source`. Not safe while
# calls are running. INVALID_VALUE is for an invalid setting, and RUNTIME_FAILURE for the library.
cdef Status initialize_runtime(const Source* default_source) noexcept nogil
# Calls `initialize_runtime` once, with the LAPACK that the program is linked to, unless the runtime
# is initialized.
cdef Status ensure_initialized() noexcept nogil
