"""Every routine is right in every dtype on every path. Harder matrices are in `routines`."""

import matrices
import numpy as np
import pytest
import ratios
from entries import ENTRIES
from numpy.testing import assert_array_equal

import jaxshim


def test_every_function_has_an_entry():
    assert set(ENTRIES) == {name for name in jaxshim.lapack.__all__ if name.islower()}


@pytest.mark.every_case
@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.error])
def test_error_is_within_its_bound(lapack, name, dtype):
    entry = ENTRIES[name]
    options = {option: values[0] for option, values in entry.varied.items()} | entry.forms[0]
    a, b = matrices.make_invertible(37, 8, dtype), matrices.make_random((37, 8, 2), dtype)
    operands = entry.operands(a, b)
    results = entry.call_routine(lapack, operands, options)
    assert_array_equal(getattr(results, "info", np.zeros(37)), 0)
    ratios.assert_below(entry.error(*operands, *results, **options), 1)
