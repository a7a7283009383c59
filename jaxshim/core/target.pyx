"""The Python interface of a target: a capsule for XLA, and a direct call on arrays."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_New
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport strcpy

from jaxshim.core cimport types
from jaxshim.core.call cimport (
    INTEGER,
    NO_DEVICE,
    STRING,
    Array,
    Attribute,
    Call,
    Explanation,
    Pool,
    StringView,
)
from jaxshim.core.status cimport INTERRUPTED, OK, raise_on_failure
from jaxshim.core.types cimport Status

import os
import threading

import numpy as np

from jaxshim.core.calls import Route


cdef extern from "Python.h":
    # Leaves a handler's exception pending, for `raise_pending_exception`.
    int run_signal_handlers "PyErr_CheckSignals"() noexcept
    int raise_pending_exception "(int)"(int failure) except -1

cdef enum:
    MAX_ITEMS = 16  # of operands, of results, and of attributes
    MAX_RANK = 64  # NumPy's and CuPy's own limit

ctypedef int64_t[MAX_RANK] Shape

cdef dict DTYPES = {
    np.dtype(np.float32): types.FLOAT32,
    np.dtype(np.float64): types.FLOAT64,
    np.dtype(np.complex64): types.COMPLEX64,
    np.dtype(np.complex128): types.COMPLEX128,
    np.dtype(np.int32): types.INT32,
}

ctypedef Array (*Viewer)(object array, int64_t* shape) except *

cdef struct Frame:
    Call call
    Array[MAX_ITEMS] operands, results
    Shape[MAX_ITEMS] operand_shapes
    Shape[MAX_ITEMS] result_shapes

# The value of every scalar operand in a dry run. It is nonzero in every dtype.
cdef double[2] NONZERO_SCALAR = [0.1, 0.1]

# Only the main thread handles signals. If another thread requested the GIL during interpreter
# shutdown, Python would terminate it while its workers still read its stack.
cdef unsigned long main_thread


def _record_main_thread():
    global main_thread
    main_thread = threading.main_thread().ident


_record_main_thread()
os.register_at_fork(after_in_child=_record_main_thread)


cdef class Target:
    def run(self, str name, operands, results, dict attributes, uintptr_t context=0,
            bint in_double=False):
        """Compute `results` from `operands` and `attributes`.

        Errors are prefixed with `name`. Arrays are contiguous, aligned and in native byte order.

        On the GPU they are CuPy's, and `context` is the address of a `Context`. On the CPU,
        `in_double` computes single-precision arrays in double precision, and rounds the results.
        """
        cdef Frame frame
        cdef Status status
        fill_frame(&frame, name, operands, results, attributes,
                   view_gpu_array if self.on_gpu else view_host_array)
        frame.call.pool, frame.call.gpu = NULL, <const Context*>context
        frame.call.poll, frame.call.in_double, frame.call.explanation = NULL, in_double, NULL
        if <unsigned long>PyThread_get_thread_ident() == main_thread:
            frame.call.poll = poll_signals
        with nogil:
            status = self.function(&frame.call)
        if status == INTERRUPTED or (status != OK and run_signal_handlers() != 0):
            raise_pending_exception(-1)
        raise_on_failure(status, name)

    def explain(self, str name, operands, results, dict attributes, int64_t threads):
        """Return the route for arrays like `operands` and `results`, given `threads` threads."""
        cdef Frame frame
        cdef Explanation explanation
        strcpy(explanation.kernel, "none")
        explanation.reason, explanation.only_launches = "there is nothing to compute", self.on_gpu
        cdef Pool pool = Pool(threads, NULL, NULL)
        cdef Context gpu = Context(NO_DEVICE, NULL, NULL, NULL, &explanation)
        fill_frame(&frame, name, operands, results, attributes, view_shape)
        for i in range(len(operands)):
            frame.operands[i].data = (<void*>(<uintptr_t>(1 + i) << 56) if frame.operands[i].rank
                                      else <void*>&NONZERO_SCALAR[0])
        for i in range(len(results)):
            frame.results[i].data = <void*>(<uintptr_t>(1 + len(operands) + i) << 56)
        frame.call.pool, frame.call.poll = NULL if self.on_gpu else &pool, NULL
        frame.call.gpu, frame.call.in_double = &gpu if self.on_gpu else NULL, False
        frame.call.explanation = &explanation
        raise_on_failure(self.function(&frame.call), name)
        return Route(explanation.kernel.decode(), explanation.reason.decode(),
                     explanation.only_launches)


cdef Target make_target(TargetFunction function, Handler handler, Handler captured):
    cdef Target target = Target.__new__(Target)
    target.function, target.on_gpu = function, captured != NULL
    target.capsule = PyCapsule_New(<void*>handler, NULL, NULL)
    if target.on_gpu:
        target.captured_capsule = PyCapsule_New(<void*>captured, NULL, NULL)
    return target


cdef Status poll_signals() noexcept nogil:
    with gil:
        return OK if run_signal_handlers() == 0 else INTERRUPTED


cdef fill_frame(Frame* frame, str name, operands, results, dict attributes, Viewer view):
    cdef int i
    cdef Call* call = &frame.call
    cdef Attribute* attribute
    if max(len(operands), len(results), len(attributes)) > MAX_ITEMS:
        raise ValueError(f"{name}: more than {MAX_ITEMS} arguments of one kind")
    call.operands, call.results = frame.operands, frame.results
    call.operand_count, call.result_count = len(operands), len(results)
    for i, array in enumerate(operands):
        frame.operands[i] = view(array, frame.operand_shapes[i])
    for i, array in enumerate(results):
        frame.results[i] = view(array, frame.result_shapes[i])
    call.attribute_count = len(attributes)
    for i, (option, value) in enumerate(attributes.items()):
        attribute = &call.attributes[i]
        attribute.name = view_string(option)
        if isinstance(value, str):
            attribute.type, attribute.text = STRING, view_string(value)
        else:
            attribute.type, attribute.value = INTEGER, value


cdef StringView view_string(str string) except *:
    """Return a UTF-8 view that is valid for the lifetime of `string`."""
    cdef Py_ssize_t length = 0
    cdef const char* start = PyUnicode_AsUTF8AndSize(string, &length)
    return StringView(start, length)


cdef Array view_host_array(array, int64_t* shape) except *:
    """Return a view that is valid for the lifetime of `array`, with its dimensions in `shape`.

    The buffer protocol is several times faster than attribute access.
    """
    cdef Py_buffer buffer
    cdef int axis
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    for axis in range(buffer.ndim):
        shape[axis] = buffer.shape[axis]
    PyBuffer_Release(&buffer)
    return Array(buffer.buf, DTYPES.get(array.dtype, types.UNSUPPORTED), buffer.ndim, shape)


cdef Array view_gpu_array(array, int64_t* shape) except *:
    cdef Array view = view_shape(array, shape)
    view.data = <void*><uintptr_t>array.data.ptr
    return view


cdef Array view_shape(array, int64_t* shape) except *:
    if array.ndim > MAX_RANK:
        raise ValueError(f"an array has rank {array.ndim}, past the limit of {MAX_RANK}")
    for axis, size in enumerate(array.shape):
        shape[axis] = size
    return Array(NULL, DTYPES.get(array.dtype, types.UNSUPPORTED), array.ndim, shape)
