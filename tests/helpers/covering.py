"""Selects a covering subset of each test's cases, by greedy set cover.

The selection depends only on the names of the cases, so it is the same in every run and worker.
"""

import heapq
import itertools
import zlib

import paths


def select_items(items, covers_pairs=False):
    """Return a small subset of `items` that covers every requirement that any of them covers."""
    coverage = [_get_requirements(item, covers_pairs) for item in items]
    uncovered, selected = set().union(*coverage), set()
    # The checksum breaks ties, so that different tests take different combinations.
    queue = [(-len(coverage[i]), zlib.crc32(x.name.encode()), i) for i, x in enumerate(items)]
    heapq.heapify(queue)
    while uncovered:
        negated_bound, checksum, i = heapq.heappop(queue)
        gain = len(coverage[i] & uncovered)
        if gain == -negated_bound:
            selected.add(i)
            uncovered -= coverage[i]
        elif gain:
            heapq.heappush(queue, (-gain, checksum, i))
    return [item for i, item in enumerate(items) if i in selected]


def _get_requirements(item, covers_pairs):
    """Return the requirements that `item` covers.

    A test requires each path, and each of its other values on each kind of path. A file requires
    each dtype on each path. With `covers_pairs`, a test also requires each pair of values.
    """
    test = item.path, item.originalname, bool(item.get_closest_marker("gpu"))
    values = _get_parameter_values(item)
    pairs = itertools.combinations(values.items(), 2) if covers_pairs else ()
    requirements = {(test, "pair", pair) for pair in pairs}
    path = values.pop("path", None)
    requirements.add((test, path))
    if item.get_closest_marker("every_case"):
        requirements.add(item)
    kind = paths.get_path_kind(path) if path else "any"
    if kind:
        requirements |= {(test, kind, axis, value) for axis, value in values.items()}
        if item.get_closest_marker("every_combination"):
            requirements.add((test, kind, *values.items()))
    if path:
        requirements.add((item.path, path, values.get("dtype")))
    return requirements


def _get_parameter_values(item):
    """Return the value on each axis. The names in one `parametrize` form one axis."""
    given = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    values = {}
    for mark in item.iter_markers("parametrize"):
        if not isinstance(names := mark.args[0], str):
            values[names] = tuple(id(given.pop(name)) for name in names)
    for name in paths.FIXTURES.keys() & given.keys():
        values["path"] = given.pop(name)
    return values | {name: x if isinstance(x, str) else id(x) for name, x in given.items()}
