// The constants that drivers need from the algorithms in this directory, in plain C.
#pragma once

// The number of floats of scratch per eigenvalue, and per singular value.
enum { JAXSHIM_EIGH_SCRATCH = 4, JAXSHIM_SVD_SCRATCH = 6 };

// The scratch entries of `solve_banded`: a row of U and its multipliers for each row of the matrix.
#define JAXSHIM_BAND_SCRATCH(n, kl, ku) \
  ((n) * (1 + ((kl) < (n) ? (kl) : (n)) + ((kl) + (ku) < (n) ? (kl) + (ku) : (n))))

// pstrf treats a remaining Schur complement as rounding error up to this multiple of its pivot
// cutoff.
#define JAXSHIM_SEMIDEFINITE_SLACK 30
