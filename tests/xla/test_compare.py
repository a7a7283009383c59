"""`jaxshim.compare` ignores the signs of eigenvectors and singular vectors, and no others."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

import jaxshim
from jaxshim.xla.install import get_state

pytestmark = pytest.mark.jax

MATRICES = np.random.default_rng(0).normal(size=(50, 4, 4, 2)) @ [1, 1j]


def negate_if_installed(x):
    return -x if get_state().is_installed else x


def parse_difference(printed):
    return float(re.search(r"largest difference: (\S+),", printed)[1])


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("function", "a"),
    [
        (jnp.linalg.eigh, MATRICES.real),
        (jnp.linalg.svd, MATRICES),
        (lambda a: negate_if_installed(jnp.linalg.eigh(a)[1][..., 0]), MATRICES.real),
    ],
)
def test_signs_of_vectors_are_no_difference(function, a, capsys):
    jaxshim.compare(function, a)
    printed = capsys.readouterr().out
    assert parse_difference(printed) < 1e-9
    assert "after matching the signs" in printed


@pytest.mark.every_case
@pytest.mark.parametrize(
    "function",
    [
        lambda a: negate_if_installed(jnp.linalg.eigvalsh(a)),
        lambda a: negate_if_installed(a / jnp.linalg.norm(a, axis=-1, keepdims=True)),
    ],
)
def test_other_signs_are_a_difference(function, capsys):
    jaxshim.compare(function, MATRICES.real)
    assert parse_difference(capsys.readouterr().out) > 1
