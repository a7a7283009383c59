from jaxshim.core.problems cimport Gbsv, Ormqr, Pbtrf, Pstrf, Qr, Sytrf, Sytrs, Trfun, Trsyl
from jaxshim.core.types cimport Context, Status

cdef int get_separate_r_rows(const Qr* p) noexcept nogil
cdef Status run_geqp3(const Context* gpu, const Qr* p) noexcept nogil
cdef Status run_ormqr(const Context* gpu, const Ormqr* p) noexcept nogil
cdef Status run_pstrf(const Context* gpu, const Pstrf* p) noexcept nogil
cdef Status run_sytrf(const Context* gpu, const Sytrf* p) noexcept nogil
cdef Status run_sytrs(const Context* gpu, const Sytrs* p) noexcept nogil
cdef Status run_gbsv(const Context* gpu, const Gbsv* p) noexcept nogil
cdef Status run_pbtrf(const Context* gpu, const Pbtrf* p) noexcept nogil
cdef Status run_trsyl(const Context* gpu, const Trsyl* p) noexcept nogil
cdef Status run_trfun(const Context* gpu, const Trfun* p) noexcept nogil
