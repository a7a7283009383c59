from jaxshim.core.types cimport Status

# Returns the address of the routine with the undecorated `name`, or NULL.
ctypedef void* (*Finder)(const char* name) noexcept nogil

# The location of BLAS and LAPACK.
cdef struct Source:
    const char* name
    void* handle  # for `dlsym`
    Finder find  # replaces `dlsym` for the routines, unless NULL

# Loads the routines of `source` into the runtime, or returns an error that names what is missing.
cdef Status load_provider(const Source* source) noexcept nogil
# Returns the provider's name, thread control and integer width.
cdef const char* describe_provider() noexcept nogil
