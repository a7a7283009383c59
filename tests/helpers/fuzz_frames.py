"""Calls the capsules with valid XLA call frames, and with randomly mutated ones.

Run as a script, it prints the numbers of calls that were rejected and accepted.
"""

import argparse
import ctypes
import math
import random
import re
import time
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass, replace

import numpy as np

import jaxshim
from jaxshim import lapack
from jaxshim.core.calls import Call
from jaxshim.core.routines import ROUTINES

XLA_TYPES = {
    "?": 1,
    "i1": 2,
    "i4": 4,
    "i8": 5,
    "u8": 9,
    "f2": 10,
    "f4": 11,
    "f8": 12,
    "c8": 15,
    "c16": 18,
}
XLA_TYPES = {np.dtype(name): code for name, code in XLA_TYPES.items()}
BY_TARGET = {routine.target: routine for routine in ROUTINES}
OPTIONS = {option.name for routine in ROUTINES for option in routine.options}
NAMES = sorted({*OPTIONS, "", "%s%n", "x" * 2000})
VALUES = [True, False, 2, -1, 3, 2**31, -(2**63), np.uint64(2**63), 1.0, "lhp", "", "%s%n", None]
CAUSES = r"operand|result|attribute|sort is|size is|, expected [\w >=(),]+$|limit of"
GUARD_BYTES = 64  # bytes on each side of an array


def define_struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def define_xla_struct(**fields):
    return define_struct(struct_size=c_size_t, extensions=c_void_p, **fields)


Buffer = define_xla_struct(dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
Buffers = define_xla_struct(count=c_int64, types=POINTER(c_int), items=POINTER(c_void_p))
Attributes = define_xla_struct(
    count=c_int64, types=POINTER(c_int), names=POINTER(c_void_p), items=POINTER(c_void_p)
)
Frame = define_xla_struct(
    api=c_void_p,
    context=c_void_p,
    stage=c_int,
    operands=Buffers,
    results=Buffers,
    attributes=Attributes,
)
ErrorRequest = define_xla_struct(message=c_char_p, code=c_int)
Callback = ctypes.CFUNCTYPE(c_void_p, c_void_p)
Version = define_xla_struct(major=c_int, minor=c_int)
Metadata = define_struct(struct_size=c_size_t, version=Version, traits=c_int)
MetadataQuery = define_struct(struct_size=c_size_t, type=c_int, next=c_void_p, metadata=c_void_p)
Api = define_xla_struct(version=Version, internal=c_void_p, functions=Callback * 18)


@dataclass
class Item:
    shape: tuple
    dtype: np.dtype
    kind: int = 1  # an array
    alias: "Item | None" = None
    memory: np.ndarray = None

    def allocate_memory(self, byte_count):
        self.memory = np.full(byte_count + 2 * GUARD_BYTES, 0xA5, np.uint8)
        self.view_array()[...] = np.random.default_rng(0).integers(-1, 4, self.shape)

    @property
    def size(self):
        return math.prod(self.shape) * self.dtype.itemsize

    def view_array(self):
        return np.ndarray(self.shape, self.dtype, (self.alias or self).memory, GUARD_BYTES)


def do_nothing(_):
    return None


class Caller:
    """XLA's side of a call."""

    def __init__(self, platform, schedule=do_nothing, count_threads=do_nothing, version=(0, 3)):
        pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
        pointer_in = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))
        capsules = jaxshim.registrations(platform).items()
        self.handlers = {name: Callback(pointer_in(capsule, None)) for name, capsule in capsules}
        self._functions = [self._create_error, *[do_nothing] * 10, schedule, count_threads]
        self._functions = list(map(Callback, self._functions + [do_nothing] * 5))
        self._api = Api(functions=(Callback * 18)(*self._functions))
        self._api.version.major, self._api.version.minor = version

    def _create_error(self, request):
        self._message = ErrorRequest.from_address(request).message.decode()
        return 1

    def query_version(self, target):
        """Return the version with which the handler of `target` answers the metadata query."""
        answer = Metadata()
        query = MetadataQuery(type=1, metadata=ctypes.addressof(answer))
        frame = Frame(extensions=ctypes.addressof(query), api=ctypes.addressof(self._api))
        self.handlers[target](ctypes.addressof(frame))
        return answer.version.major, answer.version.minor

    def call_handler(self, target, operands, results, attributes):
        """Call `target`, and return its error message, or None on success."""
        self._kept, self._message = [], None
        pairs = [self._make_attribute(value) for value in attributes.values()]
        frame = Frame(api=ctypes.addressof(self._api), stage=3)
        frame.operands, frame.results = self._make_buffers(operands), self._make_buffers(results)
        frame.attributes = Attributes(
            count=len(pairs),
            types=self._make_c_array(c_int, [kind for kind, _ in pairs]),
            names=self._make_c_array(c_void_p, [self._make_byte_span(name) for name in attributes]),
            items=self._make_c_array(c_void_p, [item for _, item in pairs]),
        )
        assert bool(self.handlers[target](ctypes.addressof(frame))) == (self._message is not None)
        return self._message

    def _make_c_array(self, kind, values):
        self._kept.append((kind * len(values))(*values))
        return self._kept[-1]

    def _make_byte_span(self, text):
        text = text.encode() if isinstance(text, str) else text
        self._kept.append(ctypes.create_string_buffer(text, max(len(text), 64)))  # aligned
        start = ctypes.addressof(self._kept[-1])
        return ctypes.addressof(self._make_c_array(c_size_t, [start, len(text)]))

    def _make_attribute(self, value):
        if value is None:
            return 2, None  # a dictionary
        if isinstance(value, str | bytes):
            return 4, self._make_byte_span(value)
        self._kept.append(value := np.array(value))
        return 3, ctypes.addressof(
            self._make_c_array(c_size_t, [XLA_TYPES[value.dtype], value.ctypes.data])
        )

    def _make_buffers(self, items):
        buffers = [
            Buffer(
                0,
                None,
                XLA_TYPES[x.dtype],
                x.view_array().ctypes.data,
                len(x.shape),
                self._make_c_array(c_int64, x.shape),
            )
            for x in items
        ]
        self._kept += buffers
        kinds, addresses = [x.kind for x in items], list(map(ctypes.addressof, buffers))
        return Buffers(
            0,
            None,
            len(items),
            self._make_c_array(c_int, kinds),
            self._make_c_array(c_void_p, addresses),
        )


def make_valid_call(source, routine):
    """Return random operands, results and attributes that are valid for `routine`."""
    dtype = source.choice(["f4", "f8", "c8", "c16"])
    batch = tuple(source.choice([0, 1, 2, 3, 5]) for _ in range(source.randrange(3)))
    sizes = {name: source.choice([0, 1, 2, 3, 4, 7, 20]) for name in routine.given_sizes}
    flags = {x.name: source.choice([False, True]) for x in routine.options if x.values is bool}
    call = Call.from_options(routine, **flags, **sizes)
    operands = []
    for x in routine.operands:
        is_transposed = x.transposed and eval(x.transposed, {}, flags)
        shape = tuple(sizes[axis] for axis in x.axes)[:: -1 if is_transposed else 1]
        shape = shape if x.kind == "scalar" else batch + shape
        operands.append(Item(shape, np.dtype("i4" if x.kind == "index" else dtype)))
    try:
        results = [Item(batch + shape, dtype) for shape, dtype in call.infer_results(operands)]
    except ValueError:  # sizes that the routine does not allow together
        return make_valid_call(source, routine)
    return operands, results, {k: v for k, v in call.options.items() if v is not None}


def mutate_call(source, operands, results, attributes):
    items = source.choice([operands, results])
    index = source.randrange(max(len(items), 1))
    item = items[index] if items else Item((), np.dtype("f4"))
    shape, axis = list(item.shape), source.randint(0, len(item.shape))
    match source.choice(
        ["count", "rank", "size", "size", "every", "dtype", "kind", "attribute", "alias", "alias"]
    ):
        case "count":
            items[index : index + 1] = [replace(item) for _ in range(source.choice([0, 2, 17]))]
        case "rank":
            shape[axis : axis + 1] = source.choice([[], [1, *shape[axis : axis + 1]], [1] * 18])
        case "size":
            shape[axis : axis + 1] = [source.choice([0, 1, 2, 3, 21])]
        case "every":  # which keeps the shapes consistent, and may make an empty array huge
            old, new = source.choice([*shape, 1]), source.choice([0, 1, 2**31 - 1, 2**31, 2**40])
            for other in operands + results:
                other.shape = tuple(new if size == old else size for size in other.shape)
            return
        case "dtype":
            item.dtype = source.choice(list(XLA_TYPES))
        case "kind":
            item.kind = 2
        case "attribute":
            name = source.choice([*NAMES, *attributes, *attributes])
            attributes.pop(
                name
            ) if name in attributes and source.random() < 0.3 else attributes.update(
                {name: source.choice(VALUES)}
            )
        case "alias" if operands and results:
            source.choice(results).alias = source.choice(operands)
    item.shape = tuple(shape)


def compute_expected_results(routine, operands, attributes):
    arguments = [x.view_array().copy() for x in operands]
    if routine == "lu_pivots_to_permutation":
        return [lapack.lu_pivots_to_permutation(*arguments, int(attributes["size"]))]
    results = getattr(lapack, routine)(*arguments, **attributes)
    return [x for x in results if x is not None] if isinstance(results, tuple) else [results]


def run_fuzzed_call(source, caller, computes):
    """Return whether a generated call was accepted, or None if XLA could not have made it."""
    target = source.choice([name for name in caller.handlers if name in BY_TARGET])
    routine = BY_TARGET[target].name
    operands, results, attributes = make_valid_call(source, BY_TARGET[target])
    faults = source.choice([0, 1, 1, 1, 2, 3])
    for _ in range(faults):
        mutate_call(source, operands, results, attributes)
    items = operands + results
    if any(x.size > 2**20 or math.prod(filter(None, x.shape)) > 2**56 for x in items):
        return None
    for x in items:
        x.alias = x.alias if any(x.alias is other for other in operands) else None
        x.allocate_memory(max(other.size for other in items if x is other or x is other.alias))
    before = [replace(x, memory=x.memory.copy()) for x in operands]

    message = caller.call_handler(target, operands, results, attributes)
    assert all(
        (x.memory[:GUARD_BYTES] == 0xA5).all() and (x.memory[-GUARD_BYTES:] == 0xA5).all()
        for x in items
    )
    for x, old in zip(operands, before, strict=True):
        is_replaced = message is None and any(result.alias is x for result in results)
        assert is_replaced or x.memory.tobytes() == old.memory.tobytes()
    if message is not None:
        assert re.match(f"{target}: .*({CAUSES}{'' if computes else '|GPU workspace'})", message), (
            message
        )
        assert faults > 0 or not computes, message
    elif computes and "internal" not in target:
        for x, expected in zip(
            results, compute_expected_results(routine, before, attributes), strict=True
        ):
            np.testing.assert_array_equal(x.view_array(), expected, strict=True)
    return message is None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", choices=["cpu", "cuda"], help="cuda runs on fake_gpu.py")
    parser.add_argument("--calls", type=int, default=10**12)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.platform == "cuda":
        import fake_gpu

        fake_gpu.FakeGpu()
    caller, counts = Caller(arguments.platform), {False: 0, True: 0, None: 0}
    deadline = time.monotonic() + arguments.seconds
    for index in range(arguments.calls):
        source = random.Random(f"{arguments.seed} {index}")
        counts[run_fuzzed_call(source, caller, arguments.platform == "cpu")] += 1
        if time.monotonic() > deadline:
            break
    print(counts[False], counts[True])


if __name__ == "__main__":
    main()
