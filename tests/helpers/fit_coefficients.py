"""Prints jaxshim/fusion/decompose/coefficients.py."""

import textwrap

import mpmath as mp

mp.mp.dps = 90
HEADER = '''"""Rational approximations, which tests/helpers/fit_coefficients.py defines and prints.

Each is a least-squares fit of the absolute error at Chebyshev nodes, by Sanathanan and Koerner's
iteration. For each dtype it has a numerator and a denominator, which start with the constant term.
"""

type Rational = dict[str, tuple[list[float], list[float]]]
'''


def fit_rational(function, end, numerator_degree, denominator_degree):
    """Return the coefficients of a fit on [0, `end`], and its largest error at the nodes."""
    count = 3 * (numerator_degree + denominator_degree + 2)
    nodes = [end * mp.sin(mp.pi * (i + 0.5) / (2 * count)) ** 2 for i in range(count)]
    points = [(t, function(t)) for t in nodes]
    denominator = [1]
    for _ in range(4):
        rows = []
        for t, y in points:
            row = [t**j for j in range(numerator_degree + 1)]
            row += [-y * t**j for j in range(1, denominator_degree + 1)]
            weight = 1 / evaluate_polynomial(denominator, t)
            rows.append([weight * x for x in [*row, y]])
        *columns, target = zip(*rows, strict=True)
        gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
        solution = list(mp.lu_solve(gram, [mp.fdot(a, target) for a in columns]))
        numerator = solution[: numerator_degree + 1]
        denominator = [1, *solution[numerator_degree + 1 :]]
    error = max(
        abs(evaluate_polynomial(numerator, t) / evaluate_polynomial(denominator, t) - y)
        for t, y in points
    )
    return ([float(x) for x in numerator], [float(x) for x in denominator]), float(error)


def format_list(numbers):
    return textwrap.fill(f"{numbers},", 100, initial_indent=" " * 8, subsequent_indent=" " * 9)


def evaluate_polynomial(coefficients, t):
    return mp.fsum(x * t**j for j, x in enumerate(coefficients))


def compute_erfc_divisor(x):
    return mp.exp(-x * x) / mp.erfc(x)


def invert_erf_ratio(w):
    """Return erfinv(x) / x, where w = -log(1 - x²)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


ROOT = mp.findroot(mp.digamma, 1.46)
# The function of t, and for float32 and float64 the end of its interval and the two degrees.
FITS = {
    "ASIN": (lambda t: (mp.asin(t**0.5) / t**0.5 - 1) / t, (0.25, 5, 0), (0.25, 5, 4)),
    "ATAN": (lambda t: (mp.atan(t**0.5) / t**0.5 - 1) / t, (1, 2, 3), (1, 5, 6)),
    "ERF": (lambda t: mp.erf(t**0.5) / t**0.5 - 1, (1, 6, 0), (1, 11, 0)),
    "ERFC": (lambda t: compute_erfc_divisor(t + 0.5) - 1.75 * (t + 0.5), (10, 5, 4), (27, 10, 9)),
    "ERF_INV": (
        lambda t: (invert_erf_ratio(t) - mp.sqrt(mp.pi) / 2) / t,
        (6.25, 4, 4),
        (6.25, 9, 9),
    ),
    "ERF_INV_TAIL": (
        lambda t: invert_erf_ratio((t + 2.5) ** 2) - (t + 2.5),
        (1.6, 9, 0),
        (3.6, 11, 11),
    ),
    "LGAMMA": (lambda t: t * (t - 1) / mp.loggamma(t + 1) - 1.5, (7, 5, 4), (7, 9, 9)),
    "DIGAMMA": (lambda t: (t + 1 - ROOT) / mp.digamma(t + 1) - 0.75, (9, 5, 4), (9, 9, 8)),
}

if __name__ == "__main__":
    print(HEADER)
    for name, (function, *settings) in FITS.items():
        print(f"{name}: Rational = {{")
        for dtype, setting in zip(("float32", "float64"), settings, strict=True):
            coefficients, error = fit_rational(function, *setting)
            print(f'    # absolute error {error:.0e}\n    "{dtype}": (')
            print(*(format_list(x) for x in coefficients), "    ),", sep="\n")
        print("}  # fmt: skip")
