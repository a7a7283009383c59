"""What the compiler of fused regions and their handlers agree on."""

MAX_BATCH_AXES = 4
# In the order of `is_region_dtype` in types.pxd.
_ARRAY_DTYPES = ("float32", "float64", "int32", "int64", "bool", "complex64", "complex128")


def get_array_dtype(dtype: str) -> str:
    """Return the dtype in which a handler takes an array. An unsigned one is reinterpreted."""
    return dtype.removeprefix("u")


def get_array_dtype_code(dtype: str) -> int:
    return _ARRAY_DTYPES.index(get_array_dtype(dtype))
