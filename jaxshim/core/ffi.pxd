from jaxshim.core.call cimport TargetFunction
from jaxshim.core.xla_abi cimport XlaError, XlaFrame

cdef enum Mode:
    ON_CPU
    ON_GPU
    # XLA may record the call in a command buffer. Its kernels are loaded in the initialize stage.
    CAPTURED

# XLA passes a handler no data of its own, so each target has its own handler, which calls
# `handle_call`.
ctypedef XlaError* (*Handler)(XlaFrame* frame) noexcept nogil

cdef XlaError* handle_call(XlaFrame* frame, const char* name, TargetFunction function,
                           Mode mode) noexcept nogil
