"""Validation of a problem's sizes and options, shared by targets and exports."""

from libc.stdio cimport snprintf
from libc.string cimport memcmp, strcspn

from jaxshim.core.status cimport INVALID_VALUE, OK, fail, get_status_message
from jaxshim.core.types cimport MAX_DIMENSION
from jaxshim.core.workspace cimport fits_in_32_bits, get_max_length


cdef Status check_batch(int64_t batch) noexcept nogil:
    if batch < 0:
        return fail(INVALID_VALUE, "batch is %lld, expected at least 0", <long long>batch)
    return OK


cdef Status check_dimension(const char* name, int64_t size) noexcept nogil:
    if size < 0 or size > MAX_DIMENSION:
        return fail(INVALID_VALUE, "%s is %lld, expected 0 to the limit of %d",
                    name, <long long>size, MAX_DIMENSION)
    return OK


cdef Status check_workspace(Workspace workspace, int64_t m, int64_t n) noexcept nogil:
    if fits_in_32_bits(workspace):
        return OK
    return fail(INVALID_VALUE, "a matrix of %lld x %lld needs a workspace of %.0f entries, "
                "past the limit of %d that 32-bit LAPACK can express", <long long>m, <long long>n,
                get_max_length(workspace), MAX_DIMENSION)


def get_workspace_error(Workspace workspace, int64_t m, int64_t n):
    """Return why `workspace`, for an `m` x `n` matrix, exceeds the limit, or None if it fits."""
    cdef Status status = check_workspace(workspace, m, n)
    return None if status == OK else get_status_message(status).decode()


cdef Status find_choice(const char* name, StringView word, const char* words,
                        int* index) noexcept nogil:
    cdef char[200] expected
    cdef size_t length, used = 0
    index[0] = 0
    while word.start != NULL and words[0] != 0:
        index[0] += 1
        length = strcspn(words, " ")
        if length == word.length and memcmp(words, word.start, length) == 0:
            return OK
        used += snprintf(expected + used, sizeof(expected) - used, "'%.*s', ", <int>length, words)
        words += length + (words[length] != 0)
    if word.start == NULL:
        return OK
    return fail(INVALID_VALUE, "%s is '%.*s', expected %sor none", name,
                <int>min(word.length, <size_t>40), word.start, expected)
