"""jaxshim's functions are found on import, so there is no header or library to name."""

from Cython.Build import cythonize
from setuptools import Extension, setup

OPENMP = ["-fopenmp"]

setup(
    packages=["whiten"],
    ext_modules=cythonize(
        [
            Extension(
                "whiten.cpu", ["whiten/cpu.pyx"], extra_compile_args=OPENMP, extra_link_args=OPENMP
            ),
            Extension("whiten.gpu", ["whiten/gpu.pyx"]),
        ],
        build_dir="build",
        compiler_directives={"freethreading_compatible": True},
    ),
)
