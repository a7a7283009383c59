"""Runs every GPU kernel once, on batches that do not fill a block, for compute-sanitizer."""

import sys

import cupy
import matrices
import paths
from entries import ENTRIES
from gpu.test_gpu_drivers import find_defined_kernels

from jaxshim import lapack, linalg
from jaxshim.gpu.runtime import cupy_runtime


def make_positive_definite(batch, n):
    return cupy.asarray(matrices.make_positive_definite((batch, n, n), sys.argv[1]))


def make_general(batch, m, n):
    return cupy.asarray(matrices.make_random((batch, m, n), sys.argv[1]))


def run_linear_routines():
    for batch, n in [(37, 3), (5, 19), (3, 37), (3, 67)]:
        a, b = make_positive_definite(batch, n), make_general(batch, n, 2)
        lapack.potrf(a, lower=True), lapack.getrf(a), lapack.gesv(a, b), lapack.gesv(a, a)
        lapack.trsm(2, a, b, left_side=True, conj_a=True)
        lapack.cholesky_update(a, b, lower=n > 19)
    lapack.potrf(make_positive_definite(1, 67))
    # LU with a block for each matrix, then with its panel in registers, shared and global memory.
    for batch, m, n in [(9, 700, 17), (1, 300, 500), (1, 3001, 41), (1, 33_001, 4)]:
        lapack.getrf(make_general(batch, m, n))
    for batch, size in [(3, 41), (40_001, 7), (21, 12_501)]:
        lapack.lu_pivots_to_permutation(cupy.ones((batch, min(size, 1601)), "int32"), size)


def run_orthogonal_routines(batch, n):
    a, tall = make_positive_definite(batch, n), make_general(batch, n + 2, n)
    lapack.orgqr(*lapack.geqrf(tall)), lapack.gesdd(tall), lapack.syevd(a)
    lapack.gehrd(a), lapack.sytrd(a), linalg.qr(tall, "r")


def main():
    cupy.cuda.set_allocator(None)  # a pool would hide an overrun
    loaded, load = set(), cupy_runtime.load_kernel
    cupy_runtime.load_kernel = lambda *key: loaded.add(key[2].partition("<")[0]) or load(*key)
    for entry in ENTRIES.values():
        for batch, n in entry.gpu_shapes:
            operands = entry.operands(make_positive_definite(batch, n), make_general(batch, n, 2))
            entry.call_routine(lapack, operands, entry.forms[0])
    linalg.logm(make_positive_definite(5, 7)), linalg.ldl(make_positive_definite(5, 19))
    run_linear_routines()
    for route, team, batch, n in [
        ("kernel", 1, 137, 3),  # full blocks, and one that is not
        ("kernel", 4, 43, 7),
        ("kernel", 64, 3, 9),
        ("jacobi", 0, 3, 7),
        ("library", 0, 3, 35),
    ]:
        with paths.force_gpu_route(route, team):
            run_orthogonal_routines(batch, n)
    with paths.force_gpu_route("library"):
        lapack.geev(make_positive_definite(1, 5).real), lapack.gesdd(make_general(1, 3, 0))
        lapack.syevd(make_positive_definite(3, 35), compute_v=False)
        lapack.geev(make_general(1, 21, 21), compute_vr=False)
        lapack.geqrf(make_general(2, 2501, 5))  # in narrow tiles
        lapack.syevd(make_positive_definite(5, 330))  # too many entries for the guards' fast paths
    lapack.gesdd(make_general(3, 3, 401))  # through QR
    cupy.cuda.Device().synchronize()
    assert loaded == find_defined_kernels(), find_defined_kernels() - loaded
    print(f"ran all {len(loaded)} kernels")


if __name__ == "__main__":
    main()
