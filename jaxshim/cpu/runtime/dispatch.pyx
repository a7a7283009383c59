"""The table of kernels for the instruction set in use."""

from posix.strings cimport strcasecmp

from jaxshim.core.status cimport INVALID_VALUE, OK, fail


cdef extern from * nogil:
    """
    extern const Kernels jaxshim_kernels_baseline[4];
    #if defined(__x86_64__)
    extern const Kernels jaxshim_kernels_avx2[4], jaxshim_kernels_avx512[4];
    #define jaxshim_has_avx2() \
        (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define jaxshim_has_avx512() \
        (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") \
         && __builtin_cpu_supports("avx512vl"))
    #else
    #define jaxshim_has_avx2() 0
    #define jaxshim_has_avx512() 0
    #define jaxshim_kernels_avx2 jaxshim_kernels_baseline
    #define jaxshim_kernels_avx512 jaxshim_kernels_baseline
    #endif
    """
    bint has_avx2 "jaxshim_has_avx2"()
    bint has_avx512 "jaxshim_has_avx512"()
    const Kernels* jaxshim_kernels_baseline
    const Kernels* jaxshim_kernels_avx2
    const Kernels* jaxshim_kernels_avx512

cdef const Kernels* tables
cdef InstructionSet in_use


cdef const Kernels* get_kernels(DType dtype) noexcept nogil:
    return &tables[<int>dtype]


cdef bint is_supported(InstructionSet instruction_set) noexcept nogil:
    return (has_avx512() if instruction_set == AVX512 else has_avx2() if instruction_set == AVX2
            else True)


cdef const char* get_name(InstructionSet instruction_set) noexcept nogil:
    if instruction_set == BASELINE:
        return "baseline"
    return "avx2" if instruction_set == AVX2 else "avx512"


cdef Status use_instruction_set(const char* name) noexcept nogil:
    global tables, in_use
    cdef InstructionSet instruction_set = AVX512
    while not (is_supported(instruction_set)
               and (name == NULL or strcasecmp(name, get_name(instruction_set)) == 0)):
        if instruction_set == BASELINE:
            return fail(INVALID_VALUE, "JAXSHIM_ISA is '%s', expected one that this processor "
                        "runs: baseline%s%s", name, <char*>", avx2" if has_avx2() else <char*>"",
                        <char*>", avx512" if has_avx512() else <char*>"")
        instruction_set = <InstructionSet>(<int>instruction_set - 1)
    in_use = instruction_set
    tables = jaxshim_kernels_avx512 if instruction_set == AVX512 else (
        jaxshim_kernels_avx2 if instruction_set == AVX2 else jaxshim_kernels_baseline)
    return OK


cdef InstructionSet get_instruction_set() noexcept nogil:
    return in_use
