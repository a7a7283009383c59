"""Importing, configuring, and the command line."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from processes import TESTS, run_python, run_script

import jaxshim
from jaxshim.cpu import settings
from jaxshim.cpu.regions import kernels
from jaxshim.cpu.runtime import dispatch

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_PYTHON = [page for page in PAGES if "```python" in page.read_text()]


def test_numpy_use_imports_neither_jax_nor_cupy():
    finished = run_script("""
        import sys, jaxshim

        print("numpy" in sys.modules)
        import jaxshim.cpu.lapack, jaxshim.gpu.solver
        jaxshim.registrations("cpu"), jaxshim.registrations("cuda")
        print(jaxshim.lapack.potrf([[4]]).c[0, 0], "jax" in sys.modules, "cupy" in sys.modules)
    """)
    assert finished.stdout.split() == ["False", "2.0", "False", "False"]


@pytest.mark.parametrize("platform", ["cpu", "cuda", "rocm"])
def test_every_routine_has_a_capsule(platform):
    capsules = jaxshim.registrations(platform)
    routines = [name for name in jaxshim.lapack.__all__ if name.islower()]
    public = [name for name in capsules if not name.startswith("jaxshim_internal_")]
    assert sorted(public) == sorted(f"jaxshim_{name}" for name in routines)
    assert {type(capsule).__name__ for capsule in capsules.values()} == {"PyCapsule"}


def test_unknown_platform_and_attribute_are_rejected():
    with pytest.raises(ValueError, match="platform is 'tpu', expected 'cpu'"):
        jaxshim.registrations("tpu")
    with pytest.raises(AttributeError, match="no attribute 'instal'"):
        _ = jaxshim.instal


def test_show_config_follows_the_environment():
    source = "import sys, jaxshim; sys.modules['cupy'] = None; jaxshim.show_config()"
    report = run_script(source, JAXSHIM_ISA="baseline", JAXSHIM_NUM_THREADS="1").stdout
    for line in [
        "instruction set: baseline",
        "threads: +up to 1",
        "GPU: .*CuPy is not installed",
    ]:
        assert re.search(f"^{line}", report, re.MULTILINE), report


@pytest.mark.parametrize(
    ("name", "value"),
    [("JAXSHIM_ISA", "avx9"), ("JAXSHIM_NUM_THREADS", "0"), ("JAXSHIM_NUM_THREADS", "all")],
)
def test_invalid_setting_is_reported(name, value):
    finished = run_script(
        "import jaxshim; jaxshim.lapack.potrf([[1]])", check=False, **{name: value}
    )
    assert f"ValueError: {name} is '{value}', expected" in finished.stderr


@pytest.mark.skipif(
    "avx2" not in settings.list_instruction_sets() or not shutil.which("objdump"),
    reason="needs x86-64 and objdump",
)
@pytest.mark.parametrize("module", [dispatch, kernels])
@pytest.mark.every_case
def test_avx_instructions_stay_in_their_builds(module):
    """Otherwise the baseline would crash on the very processors that it is for."""
    command = [
        "objdump",
        "--disassemble",
        "--demangle",
        "--no-show-raw-insn",
        module.__file__,
    ]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    functions = re.findall(r"^\w+ <(.*)>:\n((?:.+\n)*)", listing, re.MULTILINE)
    with_avx = [name for name, code in functions if re.search(r"\tv[a-z]+\d*[a-z]* ", code)]
    assert with_avx
    assert [name for name in with_avx if not re.search(r"\bavx(2|512)::", name)] == []


@pytest.mark.jax
def test_demo_restores_the_users_photograph(tmp_path):
    waves = 128 + 100 * np.sin(np.add.outer(np.arange(40), np.arange(60)) / 6)
    Image.fromarray(waves.astype(np.uint8)).save(tmp_path / "grey.png")
    finished = run_python(ROOT / "examples/restore_photograph.py", "grey.png", cwd=tmp_path)
    assert float(re.search(r"largest difference: (\S+),", finished.stdout)[1]) < 1e-4
    after = np.asarray(Image.open(tmp_path / "restored.png"), float)[:, 60:, 0]
    assert np.std(after - waves) < 0.2 * np.std(waves)


@pytest.mark.jax
@pytest.mark.slow
def test_terrain_example_agrees_with_stock(tmp_path):
    finished = run_python(ROOT / "examples/terrain_normals.py", cwd=tmp_path)
    assert float(re.search(r"largest difference: (\S+),", finished.stdout)[1]) < 1e-4
    assert np.asarray(Image.open(tmp_path / "terrain_normals.png")).std() > 20


@pytest.mark.jax
@pytest.mark.slow
def test_tuned_regulators_reduce_position_error_within_the_force_limit():
    lines = run_python(ROOT / "examples/tune_regulators.py").stdout
    (before, _), (after, force) = np.float64(re.findall(r"(\S+) mm .* most (\S+) N", lines))
    assert after < before / 2
    assert force < 0.81


@pytest.mark.jax
@pytest.mark.slow
def test_volatility_example_agrees_with_stock():
    pytest.importorskip("optimistix")
    script = ROOT / "examples/rolling_volatility.py"
    printed = run_python("-m", "jaxshim", "compare", script).stdout
    assert re.search(r"highest forecast: 7\d\.\d% a year, on 2008-10-14", printed)
    assert printed.endswith("output: identical\n")


@pytest.mark.slow
def test_roughness_example_agrees_with_numpy(tmp_path):
    finished = run_python(ROOT / "examples/terrain_roughness.py", cwd=tmp_path)
    assert float(re.search(r"largest difference: (\S+)", finished.stdout)[1]) < 1e-5
    assert np.asarray(Image.open(tmp_path / "terrain_roughness.png")).std() > 20


@pytest.mark.jax
@pytest.mark.slow
def test_sliding_window_agrees_with_refactoring():
    finished = run_script(
        """
        import jax, numpy as np, sliding_window
        from matplotlib import cbook

        jax.config.update("jax_enable_x64", True)
        series = np.log(cbook.get_sample_data("goog.npz")["price_data"]["volume"])[:400]
        updated, refactored = (sliding_window.forecast_series(series, x) for x in (False, True))
        actual = series[-updated.shape[1] :]
        print(abs(updated - refactored).max(), np.std(actual - updated[0]) / np.std(actual))
        """,
        cwd=ROOT / "examples",
    )
    difference, relative_error = map(float, finished.stdout.split())
    assert difference < 1e-9
    assert relative_error < 0.9


@pytest.mark.jax
@pytest.mark.parametrize("page", PAGES_WITH_PYTHON, ids=lambda page: page.name)
def test_python_in_the_docs_runs(page):
    snippets = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    finished = run_script("\n".join(snippets), check=False)
    assert finished.returncode == 0, finished.stderr
