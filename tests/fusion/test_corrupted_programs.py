"""The handler checks a program and its arrays before it runs any code."""

import numpy as np
import pytest
from ir_programs import (
    BATCH_SIZE,
    assemble_program,
    call_handler,
    make_scaling_program,
    unload_native_code,
)
from numpy.testing import assert_array_equal

from jaxshim.fusion.backends.llvm import executables

DIGEST_BYTES = 32
SHAPE = (BATCH_SIZE, 1)
DAMAGED = "is damaged, or from another version of jaxshim"


@pytest.fixture
def attribute():
    """A program that triples its operand, and is not loaded."""
    unload_native_code()
    return assemble_program(make_scaling_program(3))


def call_and_check_result(attribute):
    """Return the error message or None. The result must be unwritten or correct, respectively."""
    operand, result = np.ones(SHAPE), np.zeros(SHAPE)
    message = call_handler(attribute, [operand], [result])
    assert_array_equal(result, 0 if message else 3)
    return message


def list_mutations(attribute, indices):
    return [
        attribute[:i] + bytes([attribute[i] ^ 1 << bit]) + attribute[i + 1 :]
        for i in indices
        for bit in range(8)
    ]


def test_every_truncation_is_rejected(attribute):
    for length in range(len(attribute)):
        expected = DAMAGED if length >= DIGEST_BYTES else "shorter than its digest"
        assert expected in call_and_check_result(attribute[:length])
    assert call_and_check_result(attribute) is None


def test_every_flipped_bit_and_appended_byte_is_rejected(attribute):
    for damaged in [*list_mutations(attribute, range(len(attribute))), attribute + b"\0"]:
        assert DAMAGED in call_and_check_result(damaged)
    assert call_and_check_result(attribute) is None


def test_loaded_code_is_selected_by_its_digest_alone(attribute):
    """The handler reads nothing after a known digest, so damage there changes no result."""
    assert call_and_check_result(attribute) is None
    for damaged in list_mutations(attribute, range(DIGEST_BYTES)):
        assert DAMAGED in call_and_check_result(damaged)
    truncations = [attribute[:length] for length in range(DIGEST_BYTES, len(attribute))]
    for damaged in truncations + list_mutations(attribute, range(DIGEST_BYTES, len(attribute))):
        assert call_and_check_result(damaged) is None


def test_program_from_another_version_is_rejected(attribute, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(executables, "_SOURCE_DIGEST", bytes(DIGEST_BYTES))
        foreign = assemble_program(make_scaling_program(3))
    assert foreign[DIGEST_BYTES:] == attribute[DIGEST_BYTES:]
    assert call_and_check_result(attribute) is None
    assert DAMAGED in call_and_check_result(foreign)


def test_invalid_program_with_a_correct_digest_is_rejected():
    program = make_scaling_program(3)
    program.body.instructions[-1].offsets += 1
    assert "an offset is outside @1" in call_and_check_result(assemble_program(program))


@pytest.mark.every_case
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        (SHAPE, "float32"),
        (SHAPE, "int64"),
        ((BATCH_SIZE - 1, 1), "float64"),
        ((BATCH_SIZE, 0), "float64"),
        ((BATCH_SIZE, 2), "float64"),
        ((BATCH_SIZE,), "float64"),
        ((*SHAPE, 1), "float64"),
    ],
)
def test_array_of_another_type_is_rejected(attribute, index, shape, dtype):
    arrays = [np.ones(SHAPE), np.zeros(SHAPE)]
    arrays[index] = arrays[index].astype(dtype).ravel()[:1].repeat(np.prod(shape)).reshape(shape)
    expected = f"{('operand', 'result')[index]} 0 has another dtype or shape"
    assert expected in call_handler(attribute, arrays[:1], arrays[1:])
    assert not arrays[1].any()


@pytest.mark.parametrize(
    ("operand_count", "result_count"), [(0, 1), (2, 1), (1, 0), (1, 2), (0, 2)]
)
def test_another_number_of_arrays_is_rejected(attribute, operand_count, result_count):
    operands, results = np.ones((operand_count, *SHAPE)), np.zeros((result_count, *SHAPE))
    assert "expected 1 operands and 1 results" in call_handler(attribute, operands, results)


@pytest.mark.parametrize("batch_size", [0, 1, 30])
def test_sharded_program_takes_any_batch_that_all_arrays_share(batch_size):
    program = make_scaling_program(3)
    program.is_sharded = True
    attribute, operand = assemble_program(program), np.ones((batch_size, 1))
    result, longer = np.zeros((batch_size, 1)), np.zeros((batch_size + 1, 1))
    assert call_handler(attribute, [operand], [result]) is None
    assert_array_equal(result, 3 * operand)
    assert "result 0 has another" in call_handler(attribute, [operand], [longer])
