"""Checks that imports, cimports and includes run from top to bottom and form no cycle.

`make lint` runs this.
"""

import graphlib
import re
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "jaxshim"
SUFFIXES = {".py", ".pyx", ".pxd", ".pxi", ".h", ".cpp", ".cu", ".cuh"}
LAYERS = """
    __init__ __main__ _run bench _config linalg lapack arrays xla fusion _capsules
    gpu/solver gpu/exports gpu/drivers gpu/runtime gpu/kernels gpu/device
    cpu/regions cpu/lapack cpu/exports cpu/settings cpu/provider cpu/drivers cpu/runtime cpu/simd
    kernels core
"""
FROM_IMPORT = r"^\s*from (jaxshim[\w.]*) c?import (\([^)]*\)|.*)"
PLAIN_IMPORT = r"^\s*c?import (jaxshim\.[\w.]+)"
INCLUDE = r'"(jaxshim/[\w/]+\.\w+)"'
# These are also linked into programs that have no Python, and so is most of core.
WITHOUT_PYTHON = ("cpu/drivers", "cpu/runtime")
PYTHON = r"^\s*(?:from \S+ )?import |^(?:def|cpdef|class) |with gil"
SET_ON_IMPORT = r"^(?:cdef (?!const \w+ \w+ = )[^(\n]* )?\w+ = "


def get_module_name(path):
    """Return the path within the package. A module's .py, .pyx and .pxd files share one name."""
    relative = path.relative_to(PACKAGE)
    return str(relative.with_suffix("") if path.suffix.startswith(".p") else relative)


def find_layer(module):
    name = module.partition(".")[0]
    return next((x for x in LAYERS.split() if f"{name}/".startswith(f"{x}/")), None)


def find_dependencies(text, modules):
    """Return the `modules` that `text` imports or includes, inside functions too."""
    dotted_names = re.findall(PLAIN_IMPORT, text, re.MULTILINE)
    for package, names in re.findall(FROM_IMPORT, text, re.MULTILINE):
        dotted_names += [f"{package}.{name}" for name in re.findall(r"\w+|\*", names)]
    dependencies = {path.removeprefix("jaxshim/") for path in re.findall(INCLUDE, text)}
    for dotted_name in dotted_names:
        path = Path(*dotted_name.split(".")[1:])
        candidates = map(str, [path, path / "__init__", path.parent, path.parent / "__init__"])
        dependencies.add(next((x for x in candidates if x in modules), None))
    return dependencies & modules


def find_violations(path, dependencies):
    layer, order, text = find_layer(get_module_name(path)), LAYERS.split(), path.read_text()
    if layer is None:
        yield from [] if path.stem == "__init__" else ["is in no layer"]
        return
    for other in filter(None, map(find_layer, sorted(dependencies))):
        if order.index(other) < order.index(layer):
            yield f"uses {other}, which is above it"
    if layer in WITHOUT_PYTHON and (match := re.search(PYTHON, text, re.MULTILINE)):
        yield f"needs Python: {match[0].strip()}"
    is_linked = layer in (*WITHOUT_PYTHON, "core") and path.suffix == ".pyx"
    if is_linked and path.stem != "target" and (match := re.search(SET_ON_IMPORT, text, re.M)):
        yield f"has a variable that only an import would set: {match[0].strip()}"


def find_cycle(graph):
    """Return the modules of one cycle in `graph`, with the first repeated at the end, or []."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def check_package():
    """Return a message for each violation."""
    paths = sorted(path for path in PACKAGE.rglob("*") if path.suffix in SUFFIXES)
    modules = set(map(get_module_name, paths))
    graph, messages = {module: set() for module in sorted(modules)}, []
    for path in paths:
        module, dependencies = get_module_name(path), find_dependencies(path.read_text(), modules)
        graph[module] |= dependencies - {module}
        messages += [f"{path} {violation}" for violation in find_violations(path, dependencies)]
    if cycle := find_cycle(graph):
        messages.append(f"import cycle: {' -> '.join(cycle)}")
    return messages


if __name__ == "__main__":
    sys.exit("\n".join(check_package()) or None)
