from jaxshim.core.types cimport DType, Status
from jaxshim.cpu.simd.table cimport Kernels

cdef enum InstructionSet:
    BASELINE
    AVX2
    AVX512

cdef bint is_supported(InstructionSet instruction_set) noexcept nogil
cdef const char* get_name(InstructionSet instruction_set) noexcept nogil
# Selects the instruction set `name`, or the widest if `name` is NULL. Not safe while calls are
# running.
cdef Status use_instruction_set(const char* name) noexcept nogil
cdef InstructionSet get_instruction_set() noexcept nogil
cdef const Kernels* get_kernels(DType dtype) noexcept nogil
