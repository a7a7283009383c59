"""Programs that know nothing of jaxshim, or only its capsules."""

import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
from numpy.testing import assert_allclose
from processes import TESTS, run_python, run_script
from xla.test_install import compile_and_run, find_targets

import jaxshim

pytestmark = pytest.mark.jax
# Third-party libraries may use JAX's deprecated names.
ignore_deprecations = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def assert_same_with_jaxshim(program, arguments, routines, tolerance):
    expected = jax.jit(program)(*arguments)
    with jaxshim.installed():
        actual, text = compile_and_run(program, *arguments)
    called = {
        name.removeprefix("jaxshim_").removeprefix("internal_") for name in find_targets(text)
    }
    assert all(called & {"region", *choices.split("|")} for choices in routines.split()), called
    jax.tree.map(lambda x, y: assert_allclose(x, y, tolerance, 1e-12), actual, expected)
    return actual


@ignore_deprecations
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("solver", "routines"),
    [
        ("LU", "lu triangular_solve"),
        ("Cholesky", "cholesky triangular_solve"),
        ("QR", "qr|geqrf triangular_solve"),  # newer versions do not form Q
        ("SVD", "gesdd"),
    ],
)
def test_lineax_matches_stock(solver, routines):
    lineax = pytest.importorskip("lineax")

    def compute_loss(a, b):
        operator = lineax.MatrixLinearOperator(a, lineax.positive_semidefinite_tag)
        x = lineax.linear_solve(operator, b, getattr(lineax, solver)()).value
        return x @ x, x

    a, b = (
        matrices.make_positive_definite((33, 6, 6), "float64"),
        matrices.make_random((33, 6), "float64"),
    )
    program = jax.vmap(jax.grad(compute_loss, (0, 1), has_aux=True))
    _, x = assert_same_with_jaxshim(program, [a, b], routines, 1e-9)
    assert_allclose(a @ x[..., None], b[..., None], atol=1e-12)


@ignore_deprecations
@pytest.mark.usefixtures("device")
@pytest.mark.slow
def test_diffrax_on_robertsons_stiff_reactions_matches_stock():
    diffrax = pytest.importorskip("diffrax")

    def compute_rates(_, y, rate):
        first, second = rate * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return jnp.stack([-first, first - second, second])

    def compute_concentrations(rate):
        controller = diffrax.PIDController(rtol=1e-8, atol=1e-10)
        term, start = diffrax.ODETerm(compute_rates), jnp.array([1.0, 0, 0])
        return diffrax.diffeqsolve(
            term, diffrax.Kvaerno5(), 0, 40, 1e-4, start, rate, stepsize_controller=controller
        ).ys[-1]

    rates = np.linspace(0.04, 0.08, 9)
    ends = assert_same_with_jaxshim(
        jax.vmap(compute_concentrations), [rates], "lu triangular_solve", 1e-6
    )
    assert_allclose(ends[0], [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-5)  # Hairer and Wanner
    with jaxshim.installed(), jax.default_device(jax.devices("cpu")[0]):
        report = jaxshim.explain(jax.vmap(compute_concentrations), np.linspace(0.04, 0.08, 512))
    assert "2 while" in report  # the stages, and Newton's iteration in them, are one region


def test_capsules_registered_by_hand_run(device):
    platform = jaxshim.explain(lambda: None).split()[1].rstrip(",")
    assert run_python(TESTS.parent / "examples/capsules.py", platform).stdout.splitlines() == [
        "factors: [[[2.0, 0.0], [1.0, 2.0]], [[nan, nan], [nan, nan]]]",
        "info: [0, 2]",
    ]


def test_program_from_the_persistent_cache_runs(device, tmp_path):
    """The second process has other addresses, and no GPU kernel loaded or on disk."""
    source = f"""
        import jax, jax.numpy as jnp, jaxshim, numpy as np

        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        jax.config.update("jax_default_device", {device.platform!r})
        jaxshim.install()
        run_program = jax.jit(lambda a: jnp.linalg.eigvalsh(jnp.linalg.inv(a)))
        w = np.asarray(run_program(np.float32([[[2, 1], [1, 2]]] * 9)))
        print(np.allclose(w, [1 / 3, 1]), "/jax/compilation_cache/cache_hits" in events)
    """
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "programs"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    runs = [run_script(source, CUPY_CACHE_DIR=str(tmp_path / run), **cache) for run in "ab"]
    assert [run.stdout.split() for run in runs] == [["True", "False"], ["True", "True"]]


def test_two_processes_share_a_batch():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    source = """
        import os, re, jax, jaxshim, numpy as np

        jaxshim.install()
        jax.config.update("jax_enable_x64", True)
        address = os.environ["ADDRESS"]
        jax.distributed.initialize(
            address, 2, int(os.environ["RANK"]), coordinator_bind_address=address
        )
        from programs import COLLECTIVES, DIRECT, INSTALLED, A, B

        def run_program(a, b):
            return [f(a, b) for name, f in (DIRECT | INSTALLED).items() if "linalg." not in name]

        mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Auto,))
        sharding = jax.NamedSharding(mesh, jax.P("batch"))
        arguments = [jax.make_array_from_callback(x.shape, sharding, x.__getitem__) for x in (A, B)]
        compiled = jax.jit(run_program).lower(*arguments).compile()
        assert not re.search(COLLECTIVES, compiled.as_text())
        pairs = zip(*map(jax.tree.leaves, [compiled(*arguments), jax.jit(run_program)(A, B)]))
        for result, expected in pairs:
            (shard,) = result.addressable_shards
            np.testing.assert_allclose(shard.data, expected[shard.index], atol=1e-12)
        print("rows", shard.index[0].start, shard.index[0].stop)
    """
    with ThreadPoolExecutor(2) as pool:
        options = {"ADDRESS": address, "JAX_PLATFORMS": "cpu"}
        runs = pool.map(lambda rank: run_script(source, RANK=rank, **options), "01")
        assert [run.stdout.splitlines()[-1] for run in runs] == ["rows 0 4", "rows 4 8"]
