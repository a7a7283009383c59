"""Renders the templates, and builds every .pyx file, and the vector kernels for each processor."""

import functools
import os
import platform
import re
import runpy
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython import Tempita
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

JOBS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# One binary serves every Python from 3.12 on, as it does every JAX. A free-threaded Python has a
# different stable ABI, in which Cython's classes do not compile, so its build is version-specific.
USES_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")
SIMD = Path("jaxshim/cpu/simd")
# The extensions that hold vector code, with its source.
VECTOR_CODE = {
    "jaxshim.cpu.runtime.dispatch": SIMD / "kernels.cpp",
    "jaxshim.cpu.regions.kernels": SIMD / "region/calls.cpp",
}

# Each rendered file, with its template and that one's parameters.
TEMPLATES = {
    "core/problems.h": ("core/templates/problems.h.in", {}),
    "core/problems.pxd": ("core/templates/problems.pxd.in", {}),
    "core/problems.pyx": ("core/templates/problems.pyx.in", {}),
    "cpu/exports.pxi": ("core/templates/exports.pxi.in", {"platform": "cpu"}),
    "gpu/exports.pxi": ("core/templates/exports.pxi.in", {"platform": "gpu"}),
    "cpu/simd/table.h": ("cpu/simd/table.in", {"language": "c"}),
    "cpu/simd/table.pxd": ("cpu/simd/table.in", {"language": "cython"}),
    "cpu/simd/batches.h": ("cpu/simd/table.in", {"language": "includes"}),
}

INSTRUCTION_SETS = {"baseline": []}
if platform.machine() in ("x86_64", "AMD64"):
    # Few processors lack AVX2, so their code is not worth a third of the build's time.
    INSTRUCTION_SETS["baseline"] = ["-O1", "-fno-peel-loops"]
    # With its generic tuning, GCC copies a struct of vectors in halves, which stalls their loads.
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mtune=skylake"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]

COMMON_FLAGS = ["-g0", "-fvisibility=hidden", "-fno-math-errno", "-fno-strict-aliasing"]
CYTHON_FLAGS = ["-O2", "-ftree-vectorize", "-fpeel-loops", "-Werror=incompatible-pointer-types"]
SIMD_FLAGS = [
    *("-std=c++17", "-O2", "-fpeel-loops", "-ffp-contract=fast"),
    *("-fno-exceptions", "-fno-wrapv"),
    # GCC 12 gives these for its own AVX-512 headers, and for tiles that are never run.
    *(
        "-Wno-uninitialized",
        "-Wno-maybe-uninitialized",
        "-Wno-aggressive-loop-optimizations",
    ),
    "-Wno-unknown-warning-option",
]


def list_headers(directory: Path | str) -> list[str]:
    return [str(path) for path in sorted(Path(directory).rglob("*.h"))]


GPU_HEADERS = [*list_headers("jaxshim/gpu"), "jaxshim/kernels/scratch.h"]


def render_templates() -> None:
    sys.path.insert(0, str(Path(__file__).parent))  # they import the declarations
    for name, (template, parameters) in TEMPLATES.items():
        renderer = Tempita.Template(Path("jaxshim", template).read_text("utf-8"), name=template)
        # One namespace for globals and locals, so that a template's comprehensions see its names.
        renderer.default_namespace = renderer.default_namespace | parameters
        text = renderer.substitute(renderer.default_namespace)
        comment = "//" if name.endswith(".h") else "#"
        text = f"{comment} Rendered from {template}. Edit that, or core/routines.py.\n{text}"
        rendered = Path("jaxshim", name)
        if not rendered.exists() or rendered.read_text("utf-8") != text:
            rendered.write_text(text, "utf-8")


class BuildWithKernels(build_ext):
    """Compiles the kernels beside the extensions, and links them in at the end."""

    def get_ext_filename(self, fullname: str) -> str:
        """Omit the platform that Python 3.15 adds to `.abi3.so`, which older versions reject."""
        return re.sub(r"\.abi3-[^.]+\.so$", ".abi3.so", super().get_ext_filename(fullname))

    def build_extensions(self) -> None:
        with ThreadPoolExecutor(JOBS) as pool:
            objects = {
                owner: [
                    pool.submit(self.compile_vector_code, name, source) for name in INSTRUCTION_SETS
                ]
                for owner, source in VECTOR_CODE.items()
            }

            def build(extension: Extension) -> None:
                extension.extra_objects = [x.result() for x in objects.get(extension.name, [])]
                extension.depends += extension.extra_objects
                self.build_extension(extension)

            list(pool.map(build, sorted(self.extensions, key=lambda x: x.name in objects)))

    def compile_vector_code(self, name: str, source: Path) -> str:
        directory = os.path.join(self.build_temp, name)
        (target,) = self.compiler.object_filenames([str(source)], output_dir=directory)
        newest = max(map(os.path.getmtime, find_includes(source)))
        if self.force or not os.path.exists(target) or os.path.getmtime(target) < newest:
            self.compiler.compile(
                [str(source)],
                output_dir=directory,
                include_dirs=["."],
                macros=[
                    ("JAXSHIM_BUILD", name),
                    ("JAXSHIM_TABLES", f"jaxshim_{source.stem}_{name}"),
                ],
                extra_postargs=COMMON_FLAGS + SIMD_FLAGS + INSTRUCTION_SETS[name],
            )
        return target


@functools.cache
def find_includes(source: Path) -> frozenset[Path]:
    """Return `source` and the project headers that it includes, transitively."""
    names = re.findall(r'#include "(jaxshim/.*)"', source.read_text("utf-8"))
    return frozenset([source]).union(*map(find_includes, filter(Path.exists, map(Path, names))))


def make_extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=["."],
        libraries=["m"],
        depends=[
            *list_headers("jaxshim/core"),
            *list_headers("jaxshim/cpu/runtime"),
            *(GPU_HEADERS if "gpu" in source.parts else []),
            *(str(SIMD / name) for name in ("table.h", "float_mode.h")),
        ],
        define_macros=[("Py_LIMITED_API", "0x030C0000")] if USES_STABLE_ABI else [],
        py_limited_api=USES_STABLE_ABI,
        extra_compile_args=[*COMMON_FLAGS, *CYTHON_FLAGS],
    )


if __name__ == "__main__":
    runpy.run_path("toolchain.py", run_name="__main__")
    render_templates()
    setup(
        ext_modules=cythonize(
            [make_extension(source) for source in sorted(Path("jaxshim").rglob("*.pyx"))],
            build_dir="build/cython",
            nthreads=JOBS,
            compiler_directives={
                "language_level": 3,
                "cdivision": True,
                "boundscheck": False,
                "auto_pickle": False,
                "freethreading_compatible": True,
            },
        ),
        cmdclass={"build_ext": BuildWithKernels},
        options={"bdist_wheel": {"py_limited_api": "cp312" if USES_STABLE_ABI else False}},
    )
