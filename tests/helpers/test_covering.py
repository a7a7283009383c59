"""The selection of cases for the quick suite and for CI."""

import itertools

from processes import run_python

SUITE = """
import pytest

pytestmark = [
    pytest.mark.parametrize("lapack", ["baseline", "library", "jax", "scipy"]),
    pytest.mark.parametrize("dtype", ["s", "d"]),
    pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 2), (2, 1), (2, 2)]),
]

def test_thinned(lapack, dtype, m, n): ...

@pytest.mark.every_combination
def test_combined(lapack, dtype, m, n): ...
"""
CONFTEST = """
import os

import covering

NAMES = ["lapack", "dtype", "m", "n"]

def pytest_collection_modifyitems(items):
    items[:] = covering.select_items(items, "PAIRS" in os.environ)
    for item in items:
        print("selected", item.originalname, *map(item.callspec.params.get, NAMES))
"""


def collect_cases(directory, **environment):
    """Return the name and the parameters of each selected case."""
    (directory / "test_suite.py").write_text(SUITE)
    (directory / "conftest.py").write_text(CONFTEST)
    output = run_python("-m", "pytest", "--co", "-qs", cwd=directory, **environment).stdout
    return [line.split()[1:] for line in output.splitlines() if line.startswith("selected")]


def test_selection_covers_each_value_and_is_deterministic(tmp_path):
    cases = collect_cases(tmp_path, PYTHONHASHSEED="1")
    assert cases == collect_cases(tmp_path, PYTHONHASHSEED="2")
    thinned, combined = (
        {tuple(case) for test, *case in cases if test == name}
        for name in ("test_thinned", "test_combined")
    )
    kinds = ["baseline", "library"]
    assert len(thinned) < 16
    assert {path for path, *_ in thinned} == {*kinds, "jax", "scipy"}
    assert {(path, m, n) for path, _, m, n in thinned} >= set(itertools.product(kinds, "12", "12"))
    assert combined >= set(itertools.product(kinds, "sd", "12", "12"))
    assert len({case[:2] for case in thinned | combined}) == 8


def test_selection_can_cover_each_pair_of_values(tmp_path):
    cases = collect_cases(tmp_path, PAIRS="1")
    rows = [(path, dtype, m + n) for test, path, dtype, m, n in cases if test == "test_thinned"]
    assert len(rows) < 4 * 2 * 4
    pairs = {pair for row in rows for pair in itertools.combinations(row, 2)}
    assert len(pairs) == 4 * 2 + 4 * 4 + 2 * 4
