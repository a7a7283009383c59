from jaxshim.core.call cimport TargetFunction
from jaxshim.core.ffi cimport Handler
from jaxshim.core.types cimport Context


cdef class Target:
    cdef TargetFunction function
    cdef bint on_gpu
    cdef readonly object capsule
    cdef readonly object captured_capsule  # None on the CPU


# `captured` is NULL on the CPU.
cdef Target make_target(TargetFunction function, Handler handler, Handler captured)
