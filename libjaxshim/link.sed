# Cython keeps a module's functions static, and calls those of another module through pointers that
# it fills on import. Both have the same name, so this leaves the work to the linker.
s/^static (.*)\(\*(__pyx_f_\w+)\)\(/\1\2(/
/^static CYTHON_INLINE/! s/^static ([^(=]*\b__pyx_f_\w+\()/\1/
# The exports and handlers of cpu/lapack.pyx get their names in C.
s/\b__pyx_f_7jaxshim_3cpu_6lapack_/jaxshim_/g
