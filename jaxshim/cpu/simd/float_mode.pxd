cdef extern from "jaxshim/cpu/simd/float_mode.h" nogil:
    ctypedef struct FloatMode:
        pass
    void enter_ieee_mode(FloatMode* saved)
    void restore_float_mode(const FloatMode* saved)
