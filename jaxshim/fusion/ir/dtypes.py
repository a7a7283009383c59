"""The types of values, under NumPy's names."""

FLOATS = ("float32", "float64")
SIGNED = ("int32", "int64")
UNSIGNED = ("uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, "bool")
PART_DTYPES = {"complex64": "float32", "complex128": "float64"}  # the IR holds only the parts
COMPARISONS = ("eq", "ne", "lt", "le")


def get_bit_count(dtype: str) -> int:
    return int(dtype[-2:])


def get_signed_dtype(dtype: str) -> str:
    """Return the signed integer dtype that has the size of the number dtype `dtype`."""
    return f"int{get_bit_count(dtype)}"


def get_result_dtype(operation: str, dtype: str) -> str:
    """Return the dtype that `operation` gives for operands of `dtype`."""
    if operation in COMPARISONS:
        return "bool"
    is_conversion = operation.startswith(("to_", "as_", "truncate_"))
    return operation.partition("_")[2] if is_conversion else dtype
