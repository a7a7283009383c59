"""The examples in the API reference."""

import doctest

import numpy as np
import pytest

from jaxshim import lapack, linalg

FUNCTIONS = [
    function
    for module in (lapack, linalg)
    for name, function in vars(module).items()
    if name in module.__all__
    and name.islower()
    and getattr(function, "__module__", "").startswith(f"{module.__name__}._")
]


@pytest.mark.every_case
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda x: f"{x.__module__}.{x.__name__}")
def test_docstring_example_passes(function):
    names = {"np": np, "lapack": lapack, "linalg": linalg}
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, "example", None, 0)
    with np.printoptions(precision=3, suppress=True):
        results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted
    assert not results.failed
