"""`python -m jaxshim run`, `compare` and `config`, and `%load_ext`."""

import os
import re
import textwrap

import pytest
from processes import PACKAGE_ROOT, run_python, run_script

import jaxshim
from jaxshim._run.comparison import describe_difference

pytestmark = pytest.mark.jax

IS_INSTALLED = '"@jaxshim_" in jax.jit(jax.numpy.linalg.inv).lower(jax.numpy.eye(2)).as_text()'


@pytest.fixture
def run(tmp_path):
    def run_source(source, *arguments):
        (tmp_path / "neighbour.py").write_text("NAME = 'neighbour'")
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        return run_python("-m", "jaxshim", "run", tmp_path / "script.py", *arguments, check=False)

    return run_source


@pytest.mark.parametrize(
    ("work", "report"),
    [
        (
            "jnp.linalg.inv(jnp.ones((9999, 8, 8)))",
            r" s in 1 call of jit.inv. on cpu, from .*\n +fused region .*script.py:2",
        ),
        ("jnp.ones(3) + 1", "^jaxshim: nothing was accelerated"),
    ],
)
@pytest.mark.every_case
def test_explain_covers_a_whole_script(work, report, tmp_path):
    (tmp_path / "script.py").write_text(f"import jax.numpy as jnp\n{work}")
    finished = run_python(
        "-m", "jaxshim", "run", "--explain", tmp_path / "script.py", JAX_PLATFORMS="cpu"
    )
    assert re.search(report, finished.stderr)
    assert len(re.findall("^jaxshim", finished.stderr, re.MULTILINE)) == 1


def test_summary_is_ordered_by_run_time_and_names_the_users_lines(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/solver.py").write_text(
        "import jax\n"
        "def iterate(f, x, count): return jax.lax.fori_loop(0, count, lambda _, y: f(y), x)"
    )
    source = """\
        import jax, jax.numpy as jnp, solver
        def transform(x): return jnp.fft.fft(x).real
        def run_once(x): return solver.iterate(transform, x, 20)
        def run_often(x): return solver.iterate(transform, x, 10)
        x, step = jax.jit(run_once)(jnp.zeros(8)), jax.jit(run_often)
        for _ in range(2000): x = step(x)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(source))
    path = os.pathsep.join(map(str, [PACKAGE_ROOT, tmp_path / "site-packages"]))
    environment = {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    summary = run_python(
        "-m", "jaxshim", "run", "--explain", "script.py", cwd=tmp_path, **environment
    ).stderr
    calls = re.findall(r"in (\S+) calls? of jit.(\w+)", summary)
    assert calls == [("2,000", "run_often"), ("1", "run_once")]
    assert re.findall(r"(\S+\.py:\d+):", summary) == [f"script.py:{x}" for x in (6, 4, 2, 5, 3, 2)]
    assert summary.count("in solver's iterate") == 2
    assert summary.endswith("nothing was accelerated in the program's main process\n")


def test_compare_runs_a_script_with_and_without_jaxshim(tmp_path):
    (tmp_path / "script.py").write_text(f"import jax, sys; print(*sys.argv[1:], {IS_INSTALLED})")
    printed = run_python("-m", "jaxshim", "compare", tmp_path / "script.py", "--repeat").stdout
    rows = re.findall(r"^(stock|jaxshim) +(\S+) s +(\S+) s .* (\d+) MiB", printed, re.MULTILINE)
    assert [row[0] for row in rows] == ["stock", "jaxshim"]
    for _, wall_seconds, compile_seconds, mebibytes in rows:
        assert 0 < float(compile_seconds) < float(wall_seconds)
        assert int(mebibytes) > 50
    assert printed.endswith("line 1\n  stock:   --repeat False\n  jaxshim: --repeat True\n")


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise SystemExit(3)", "the stock run exited with status 3"),
        ("import jaxshim; jaxshim.install()", "the program calls jaxshim.install()"),
    ],
)
def test_compare_rejects_an_invalid_stock_run(source, cause, tmp_path):
    (tmp_path / "script.py").write_text(source)
    finished = run_python("-m", "jaxshim", "compare", tmp_path / "script.py", check=False)
    assert finished.returncode == 1
    assert cause in finished.stderr


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("a 1\n[2. 4.]\n", "identical"),
        ("a 1.001\n[2.  5.0]\n", "numbers differ by up to 2.0e-01 of their size, in line 2"),
        ("a nan\n[2. 5.]\n", "the text differs, in line 1"),
        ("a 1\n", "stock printed 2 lines, and jaxshim 1"),
    ],
)
def test_outputs_are_compared_by_their_numbers(output, expected):
    assert describe_difference("a 1\n[2. 4.]\n", output).splitlines()[0] == expected


def test_script_runs_as_python_would_run_it(run):
    source = f"""
        import importlib.util, os, sys
        import neighbour

        assert importlib.util.find_spec("jax") and "numpy" not in sys.modules
        os.environ["JAX_ENABLE_X64"] = "1"
        import jax

        print(__name__, neighbour.NAME, *sys.argv[1:], jax.numpy.eye(2).dtype, {IS_INSTALLED})
        sys.exit(3)
    """
    finished = run(source, "--help", "--", "-x")
    assert finished.stdout.split() == [
        "__main__",
        "neighbour",
        "--help",
        "--",
        "-x",
        "float64",
        "True",
    ]
    assert finished.returncode == 3


@pytest.mark.every_case
@pytest.mark.parametrize(
    "options",
    [
        "-um jaxshim",
        "-u -mjaxshim",
        "-OOumjaxshim",
        "-bW ignore -Xutf8 -X custom=m -Bm jaxshim",
        "-Wi:m --check-hash-based-pycs always -m jaxshim",
    ],
)
def test_interpreter_options_reach_the_script(options, tmp_path):
    (tmp_path / "jaxshim.py").write_text(
        "import _imp, sys; print(sys.flags, sys.warnoptions, sys._xoptions, sys.argv[1:], "
        "sys.stdout.write_through, _imp.check_hash_based_pycs)"
    )
    environment = {"PYTHONUNBUFFERED": ""}
    expected = run_python(*options.split(), "-m", cwd=tmp_path, **environment)
    finished = run_python(*options.split(), "run", tmp_path / "jaxshim.py", "-m", **environment)
    assert finished.stdout == expected.stdout


def test_spawned_workers_and_late_pickles(run):
    finished = run(f"""
        import atexit, multiprocessing, pickle

        def is_installed():
            import jax
            return {IS_INSTALLED}

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(is_installed))
            atexit.register(lambda: print(pickle.loads(pickle.dumps(is_installed)).__name__))
    """)
    assert finished.stdout.split() == ["True", "is_installed"], finished.stderr


def test_module_runs_with_the_sites_own_customization(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'own'")
    (tmp_path / "program.py").write_text(
        f"import jax, sitecustomize, sys; print(sitecustomize.MARK, *sys.argv[1:], {IS_INSTALLED})"
    )
    path = os.pathsep.join(map(str, [PACKAGE_ROOT, tmp_path / "site"]))
    finished = run_python(
        "-m", "jaxshim", "run", "-m", "program", "-m", cwd=tmp_path, PYTHONPATH=path
    )
    assert finished.stdout.split() == ["own", "-m", "True"]


def test_version_option_prints_the_version():
    assert run_python("-m", "jaxshim", "--version").stdout == f"jaxshim {jaxshim.__version__}\n"


@pytest.mark.parametrize(
    "first",
    [
        "jaxshim.linalg",
        pytest.param("jaxshim.explain", marks=pytest.mark.slow),
        pytest.param("jaxshim.register", marks=pytest.mark.slow),
    ],
)
def test_script_may_reach_jax_through_jaxshim(run, first):
    finished = run(f"import jaxshim; {first}; import jax; print({IS_INSTALLED})")
    assert finished.stdout == "True\n", finished.stderr


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (["run"], {}, "run: expected a script"),
        (["run", "absent.py"], {}, "run: there is no file 'absent.py'"),
        (["compare", "absent.py"], {}, "compare: there is no file 'absent.py'"),
        (["compare", "--repeat", "0", "absent.py"], {}, "compare: --repeat is 0"),
        (["config"], {"JAXSHIM_ISA": "avx9"}, "config: JAXSHIM_ISA is 'avx9'"),
    ],
)
def test_usage_error_prints_one_line(arguments, environment, cause):
    finished = run_python("-m", "jaxshim", *arguments, check=False, **environment)
    assert finished.returncode == 1
    (line,) = finished.stderr.splitlines()
    assert line.startswith(cause)


def test_config_reports_gpu_requirements(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    report = run_python("-m", "jaxshim", "config", cwd=tmp_path).stdout
    assert "CuPy is not installed; install cupy-cuda12x" in report
    assert "JAX GPU plugin:" in report


def test_ipython_extension_installs_and_uninstalls(tmp_path):
    pytest.importorskip("IPython")
    finished = run_script(
        f"""
        import IPython, jax

        shell = IPython.InteractiveShell.instance()
        for magic in ("load_ext", "unload_ext"):
            shell.run_line_magic(magic, "jaxshim")
            print({IS_INSTALLED})
        """,
        IPYTHONDIR=str(tmp_path),
    )
    assert finished.stdout.split() == ["True", "False"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("jax.__version_info__ = (0, 11, 1)", "needs JAX 0.11.2 or newer"),
        ("del jax._src.lax.linalg.qr_p", "jax._src.lax.linalg.qr_p has changed"),
        ("del jax._src.core.is_constant_shape", "is_constant_shape has changed"),
        ("jax._src.lax.linalg._linalg_ffi_lowering = lambda name: 0", "_ffi_lowering has changed"),
    ],
)
def test_unknown_jax_gets_one_message_and_keeps_working(change, cause):
    finished = run_script(f"""
        import jax, jax.extend.core, jaxshim, pytest  # JAX's own imports must not see the change

        modules = [jax, jax._src.core, jax._src.lax.linalg]
        before = [vars(module).copy() for module in modules]
        {change}
        for _ in range(2):
            with pytest.raises(ImportError) as error:
                jaxshim.install()
        for module, names in zip(modules, before):
            vars(module).update(names)
        print(error.value, {IS_INSTALLED}, jaxshim.lapack.potrf([[4]]).c.item())
    """)
    assert cause in finished.stdout
    assert finished.stdout.endswith("JAX itself is unchanged. False 2.0\n")


def test_unknown_parameter_keeps_jaxs_rule_and_warns_once():
    finished = run_script("""
        import jax, jaxshim, warnings
        from jaxshim.xla.rules import RULES

        warnings.simplefilter("always", RuntimeWarning)
        primitive = jax.lax.linalg.tridiagonal_p
        RULES[primitive] = RULES[primitive]._replace(parameters="")
        jaxshim.install()
        for n in (2, 3):
            lowered = jax.jit(jax.lax.linalg.tridiagonal).lower(jax.numpy.eye(n))
            print("@jaxshim_" in lowered.as_text())
    """)
    assert finished.stdout.split() == ["False", "False"]
    assert finished.stderr.count("gives tridiagonal an unknown lower") == 1
