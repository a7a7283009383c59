"""Calls any function in `signatures.txt` from Python, through `cimport`."""

import ctypes
import inspect
import re

from processes import TESTS

from jaxshim import lapack

PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def _read_signatures(platform):
    """Return the (type, name) pairs of the Python-side parameters of each batched function."""
    text = (TESTS / "signatures.txt").read_text()
    pattern = rf"^{platform}/\w+: Status (\w+)\((?:const Context\* gpu, )?(.*\bbatch\b.*)\)$"
    return {
        name: [parameter.rsplit(" ", 1) for parameter in parameters.split(", ")]
        for name, parameters in re.findall(pattern, text, re.MULTILINE)
    }


def _is_array(kind):
    return kind.endswith("*") and kind != "const char*"


def _format_cast(kind, name):
    if kind == "const char*":
        return f"<{kind}>{name} if {name} else <{kind}>NULL"
    return f"<{kind}><size_t>{name}" if _is_array(kind) else name


def generate_wrappers(platform):
    """Return Cython source with a `def` for each export of `platform`, taking array addresses."""
    lines = []
    for name, parameters in _read_signatures(platform).items():
        given = [_format_cast(kind, x) for kind, x in parameters]
        lines += [f"def {name}({', '.join(x for _, x in parameters)}):"]
        if platform == "gpu":
            lines += ["    cdef CupyContext owner = CupyContext()"]
            lines += [f"    return solver.{name}(&owner.context, {', '.join(given)})"]
        else:
            lines += [f"    return lapack.{name}({', '.join(given)})"]
    return "\n".join([*lines, ""])


def _get_address(x):
    if x is None:
        return 0
    return x.data.ptr if hasattr(x.data, "ptr") else x.ctypes.data


def call_export(client, call, operands, results, scalar):
    """Return the status of `call` in `client`. Arrays are passed by position, the rest by name."""
    entry, dtype = call.entry, operands[0].dtype
    name = (dtype.kind == "c" and entry.complex_name) or entry.name
    name = PREFIXES.get(dtype.name, "") + name

    signature = inspect.signature(getattr(lapack, entry.name))
    bound = signature.bind(*[scalar] * entry.scalars, *operands, **call.options)
    bound.apply_defaults()
    named = {"batch": len(operands[0]), **bound.arguments}
    axes = entry.get_axes(call.options)
    for letters, x in zip(axes, operands, strict=False):
        named |= zip(letters, x.shape[1:], strict=True)
    named |= {"count": named.get("k"), "sort": (named.get("sort") or "").encode()}

    addresses = map(_get_address, [*operands[: len(axes)], *results])
    parameters = _read_signatures("cpu")[name]
    return getattr(client, name)(
        *[next(addresses) if _is_array(kind) else named[x] for kind, x in parameters]
    )


class CtypesClient:
    """The C library as a client."""

    def __init__(self, path):
        self._library = ctypes.CDLL(path)

    def __getattr__(self, name):
        def convert_to_ctypes(kind, x):
            if kind == "const char*":
                return x or None
            if "complex" in kind and not _is_array(kind):
                part = ctypes.c_float if "float" in kind else ctypes.c_double
                fields = {"_fields_": [("real", part), ("imag", part)]}
                return type("Complex", (ctypes.Structure,), fields)(x.real, x.imag)
            types = {"bint": "int", "int64_t": "int64", "float": "float", "double": "double"}
            return getattr(ctypes, f"c_{types.get(kind, 'void_p')}")(x)

        function, kinds = (
            self._library[f"jaxshim_{name}"],
            [x for x, _ in _read_signatures("cpu")[name]],
        )
        return lambda *arguments: function(*map(convert_to_ctypes, kinds, arguments))
