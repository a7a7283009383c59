"""Every routine rejects the same kinds of invalid argument, with its name in the message."""

import jax.numpy as jnp
import numpy as np
import pytest
from entries import ENTRIES, Call

from jaxshim import lapack

pytestmark = pytest.mark.parametrize("xp", [np, pytest.param(jnp, marks=pytest.mark.jax)])


@pytest.fixture(params=ENTRIES)
def call(request):
    entry = ENTRIES[request.param]
    return Call(entry, entry.forms[0])


def assert_each_array_rejected(call, xp, corrupt_array, error):
    """Assert that `call` raises `error` when any one operand is invalid.

    `corrupt_array` takes an array and its axes, and returns an invalid array or None.
    """
    valid = call.entry.operands(*[np.tile(np.eye(4), (2, 1, 1))] * 2)
    call.apply_to_operands(lapack, valid)
    for i, axes in enumerate(call.entry.get_axes(call.options)):
        if (invalid := corrupt_array(valid[i], axes)) is None:
            continue
        invalid = xp.asarray(invalid)
        with pytest.raises(error, match=f"^{call.entry.name}: "):
            call.apply_to_operands(lapack, [*valid[:i], invalid, *valid[i + 1 :]])


def test_too_few_dimensions_are_rejected(call, xp):
    assert_each_array_rejected(call, xp, lambda x, axes: x[0, 0], ValueError)


def test_half_precision_is_rejected(call, xp):
    assert_each_array_rejected(call, xp, lambda x, axes: x.astype("float16"), TypeError)


@pytest.mark.parametrize(
    "call",
    [name for name, entry in ENTRIES.items() if "".join(entry.get_axes({})).count("n") > 1],
    indirect=True,
)
def test_mismatched_orders_are_rejected(call, xp):
    def shorten_axis(x, axes):
        return np.delete(x, 0, axes.index("n") - len(axes)) if "n" in axes else None

    assert_each_array_rejected(call, xp, shorten_axis, ValueError)


@pytest.mark.parametrize(
    "call", [name for name, entry in ENTRIES.items() if entry.varied], indirect=True
)
def test_unknown_option_value_is_rejected(call, xp):
    for option in call.entry.varied:
        invalid = Call(call.entry, call.options | {option: "U"})
        with pytest.raises((TypeError, ValueError), match=f"^{call.entry.name}: {option} is 'U'"):
            invalid(lapack, xp.eye(4))
