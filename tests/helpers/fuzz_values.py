"""Generated calls with NaN, Inf, zero, subnormal and huge entries anywhere.

Run as a script, it prints the number of cases that passed, and nothing else.
"""

import argparse
import contextlib
import ctypes
import ctypes.util
import faulthandler
import random
from typing import NamedTuple

import hypothesis
import jax
import matrices
import numpy as np
import paths
from entries import ENTRIES, Entry
from hypothesis import strategies

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
SIZES = [1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 17, 33]
GPU_SIZES = [2, 5, 35]  # each costs a compilation
TIMEOUT_SECONDS = 120  # for one case
ROUTINES = [name for name, entry in ENTRIES.items() if entry.error]


class Case(NamedTuple):
    routine: Entry
    path: str
    options: dict
    clean: list  # the arrays
    adversarial: list  # the same arrays, with every second matrix mutated


def choose_special_value(source, dtype):
    finfo = np.finfo(dtype)
    sizes = [0, 1, finfo.smallest_subnormal, finfo.tiny / 3, finfo.tiny, finfo.tiny**0.5]
    sizes += [finfo.max**0.5, finfo.max / 64, finfo.max / 3, finfo.max]
    return source.choice([*sizes, *sizes, np.inf, np.nan]) * source.choice([1, -1])


def inject_special_values(source, x):
    """Scale the matrix `x` in place, and overwrite some of its entries, rows or columns."""
    parts, finfo = x.view(x.real.dtype), np.finfo(x.dtype)
    x *= source.choice([1, 1, 1, 1, finfo.tiny, finfo.tiny**0.5, finfo.max**0.5, finfo.max / 16])
    for _ in range(source.randrange(4)):
        index = tuple(
            source.choice([source.randrange(size)] * 4 + [slice(None)]) for size in parts.shape
        )
        parts[index] = choose_special_value(source, x.dtype)


def apply_random_grading(source, x):
    """Sparsify `x` and scale each entry separately, which makes LAPACK's iterations fail."""
    generator, finfo = np.random.default_rng(source.randrange(2**32)), np.finfo(x.dtype)
    if x.ndim == 2:
        i, j = np.indices(x.shape)
        bands = [abs(i - j) == 1, abs(i - j) <= 1, (j == i) | (j == i + 1), i - j <= 1]
        x *= source.choice([*bands, generator.random(x.shape) < 2 / len(x)])
    least, most = sorted(generator.uniform(finfo.minexp - finfo.nmant, finfo.maxexp - 8, 2))
    x *= np.exp2(generator.uniform(least, most, x.shape)).astype(finfo.dtype)


def generate_case(source, names, routines, mutate_matrix, orders=None):
    routine, name = ENTRIES[source.choice(routines)], source.choice(names)
    on_gpu = "cupy" in name
    dtype = source.choice(["float32", "float64", "complex64", "complex128"][:: 3 if on_gpu else 1])
    options = {option: source.choice(values) for option, values in routine.varied.items()}
    orders = orders or (GPU_SIZES if on_gpu else SIZES)
    n = source.choice(orders)
    m = n + 1 if on_gpu else source.choice([n, *orders[:-2]])
    k = 2 if on_gpu else source.choice([1, 2, 3, 9])
    batch, seed = source.choice([1, 2, 3, 5] + [9, 17, 33] * (n < 6)), source.randrange(2**16)

    clean = [
        matrices.make_random((batch, *x), dtype, seed) for x in routine.get_shapes(m, n, k, options)
    ]
    if routine.is_definite:
        clean[0] = matrices.make_positive_definite((batch, n, n), dtype, seed)
    elif source.randrange(4) == 0:
        clean[0] = clean[0].round()
    adversarial = [x.copy() for x in clean]
    for index in range(0, batch, 2):
        for x in adversarial:
            mutate_matrix(source, x[index])
    return Case(routine, name, options, clean, adversarial)


@contextlib.contextmanager
def use_downward_rounding():
    """Round downward (0x400 is x86's FE_DOWNWARD), and assert that the mode is preserved."""
    is_set = LIBM.fesetround(0x400) == 0
    try:
        yield
        assert not is_set or 1 - np.float64(2.0**-60) < 1
    finally:
        LIBM.fesetround(0)


def call_routine(path, case, arrays):
    return case.routine.call_routine(path, arrays, case.options)


def is_bitwise_equal(first, second, chosen=slice(None)):
    pairs = zip(first, second, strict=True)
    return all(x is None or x[chosen].tobytes() == y[chosen].tobytes() for x, y in pairs)


def check_case(case):
    with paths.select_path(case.path) as path:
        results = call_routine(path, case, case.adversarial)
        with use_downward_rounding() if "cupy" not in case.path else contextlib.nullcontext():
            clean_results = call_routine(path, case, case.clean)
    assert is_bitwise_equal(results, clean_results, slice(1, None, 2)), "a neighbour has changed"
    if case.path == "jax":
        assert is_bitwise_equal(
            results, call_routine(paths.Path("numpy"), case, case.adversarial)
        ), "NumPy differs"

    # getrf's factors must be accurate even if `info` is nonzero.
    is_flagged = getattr(results, "info", 0) != 0 if case.routine.name != "getrf" else False
    for x in results:
        if x is not None and not (case.routine.name == "sytrd" and x is results.a):
            is_flagged |= ~np.isfinite(x).reshape(len(x), -1).all(-1)
    assert not is_flagged[1::2].any() or case.routine.may_fail, "clean failed"
    errors = np.where(
        is_flagged, 0, case.routine.error(*case.adversarial, *results, **case.options)
    )
    worst = np.argmax(~(errors < 1))
    assert errors[worst] < 1, (
        f"{case.routine.name} {case.path} {case.options} is {errors[worst]:.3g} bounds off on\n"
        f"{[x[worst] for x in case.adversarial]}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="names from paths.py")
    parser.add_argument("--routines", nargs="+", choices=ROUTINES, default=ROUTINES)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plain", action="store_true", help="no Hypothesis: faster, no shrinking")
    parser.add_argument("--graded", action="store_true", help="sparse, with entries of any size")
    parser.add_argument("--sizes", type=int, nargs="+", help="of the matrices")
    arguments = parser.parse_args()
    mutate_matrix = apply_random_grading if arguments.graded else inject_special_values
    jax.config.update("jax_enable_x64", True)
    np.seterr(all="ignore")
    passed = 0

    def run_case(source):
        nonlocal passed
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        check_case(
            generate_case(
                source, arguments.paths, arguments.routines, mutate_matrix, arguments.sizes
            )
        )
        passed += 1

    if arguments.plain:
        for index in range(arguments.cases):
            run_case(random.Random(f"{arguments.seed} {index}"))
    else:
        settings = hypothesis.settings(
            max_examples=arguments.cases,
            deadline=None,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        given = hypothesis.given(strategies.randoms(use_true_random=False))
        hypothesis.seed(arguments.seed)(settings(given(run_case)))()
    print(passed)


if __name__ == "__main__":
    main()
