from libc.stdint cimport int64_t

from jaxshim.core.call cimport StringView
from jaxshim.core.types cimport Status
from jaxshim.core.workspace cimport Workspace

cdef Status check_batch(int64_t batch) noexcept nogil
cdef Status check_dimension(const char* name, int64_t size) noexcept nogil
cdef Status check_workspace(Workspace workspace, int64_t m, int64_t n) noexcept nogil
# Sets `index` to the 1-based index of `word` in the space-separated `words`, or to 0 if
# `word.start` is NULL. Returns an error that names the option `name` if it is not found.
cdef Status find_choice(const char* name, StringView word, const char* words,
                        int* index) noexcept nogil
