// The table of the kernels that regions call. This file is compiled once per instruction set, with
// JAXSHIM_BUILD naming it.

#include "jaxshim/cpu/simd/region/factorizations.h"
#include "jaxshim/cpu/simd/region/products.h"
#include "jaxshim/cpu/simd/region/schur.h"

namespace JAXSHIM_BUILD::region {

template <class Kernel>
constexpr RegionKernelEntry make_entry(const char* name) {
  return {name, run_kernel<Kernel, float>, run_kernel<Kernel, double>};
}

extern "C" const RegionKernelEntry JAXSHIM_TABLES[] = {
    {"matrix_product", run_product<float>, run_product<double>},
    {"gees", run_schur<float>, run_schur<double>},
    make_entry<Potrf>("potrf"),
    make_entry<Getrf>("getrf"),
    make_entry<Trsm>("trsm"),
    make_entry<Geqrf>("geqrf"),
    make_entry<Orgqr>("orgqr"),
    make_entry<Geqp3>("geqp3"),
    make_entry<Ormqr>("ormqr"),
    make_entry<Syevd>("syevd"),
    make_entry<Gesdd>("gesdd"),
    make_entry<Gehrd>("gehrd"),
    make_entry<Sytrd>("sytrd"),
    make_entry<CholeskyUpdate>("cholesky_update"),
    make_entry<Gtsv>("gtsv"),
    make_entry<PivotsToPermutation>("pivots_to_permutation"),
    make_entry<Pstrf>("pstrf"),
    make_entry<Sytrf>("sytrf"),
    make_entry<Sytrs>("sytrs"),
    make_entry<Gbsv>("gbsv"),
    make_entry<Pbtrf>("pbtrf"),
    make_entry<Pbtrs>("pbtrs"),
    make_entry<Trsyl>("trsyl"),
    {},
};

}  // namespace JAXSHIM_BUILD::region
