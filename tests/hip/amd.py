"""AMD's own prototypes and constants, from its rocm-bindings wheels."""

import ctypes
import re
from pathlib import Path

from rocm.bindings import hip, hipblas, hipsolver

_SCALARS = {
    "int": ctypes.c_int,
    "unsigned": ctypes.c_uint,
    "unsigned int": ctypes.c_uint,
    "signed char": ctypes.c_char,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
}
_HANDLES = {"hipEvent_t", "hipFunction_t", "hipStream_t"}


def parse_parameters(text):
    """Return the type and name of each parameter in `text`, from a C or Cython prototype."""
    return [re.fullmatch(r"\s*(.*?)\s*(\w+)\s*", part, re.S).groups() for part in text.split(",")]


def find_enum(kind):
    found = (getattr(module, kind, None) for module in (hipsolver, hipblas, hip))
    return next((x for x in found if hasattr(x, "__members__")), None)


def get_ctypes_type(kind):
    """Return the ctypes type in which a value of the C type `kind` is passed."""
    if "*" in kind or kind in _HANDLES:
        return ctypes.c_void_p
    return ctypes.c_int if find_enum(kind) else _SCALARS[kind]


def _read_prototypes():
    directory = Path(hip.__file__).parent
    text = "".join(
        (directory / f"cy{name}.pxd").read_text() for name in ("hip", "hipblas", "hipsolver")
    )
    return dict(re.findall(r"^cdef hip\w+_t (hip\w+)\((.+?)\) except", text, re.MULTILINE))


_PROTOTYPES = _read_prototypes()


def get_prototype(symbol):
    return parse_parameters(_PROTOTYPES[symbol])
