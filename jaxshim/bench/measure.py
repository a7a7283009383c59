"""Checks and times each case: stock, installed and in other libraries, in this process."""

import importlib.util
import itertools
import platform as host
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled, Lowered, Traced
from tqdm import tqdm

import jaxshim
from jaxshim._config import get_configuration
from jaxshim.bench.cases import PROGRAM_SUITES, Case, generate_cases
from jaxshim.bench.limits import estimate_min_seconds
from jaxshim.bench.operations import Array
from jaxshim.bench.peers import Peer, find_peers
from jaxshim.bench.timing import SAMPLE_SECONDS, Workload, time_alternately
from jaxshim.cpu.settings import get_instruction_set, get_thread_limit

CHECKED_ENTRIES = 2**18  # of a larger batch, evenly spaced matrices are checked
ERROR_BOUND = 30


class BenchmarkError(Exception):
    pass


class CompileSeconds(NamedTuple):
    """The wall time of lowering and compilation, without tracing."""

    stock: float
    jaxshim: float


@dataclass(frozen=True)
class Timing:
    case: Case
    stock_seconds: float
    jaxshim_seconds: float
    copy_seconds: float | None  # of as many bytes as the call reads and writes
    least_seconds: float | None
    peer_seconds: dict[str, float]
    compile_seconds: CompileSeconds | None = None  # only in PROGRAM_SUITES

    @property
    def speedup(self) -> float:
        return self.stock_seconds / self.jaxshim_seconds


@dataclass(frozen=True)
class Run:
    hardware: str
    configuration: dict[str, str]
    timings: list[Timing]
    notes: dict[str, str]  # on what was skipped, failed or inaccurate


class Prepared(NamedTuple):
    case: Case
    inputs: Sequence[Array]
    workloads: dict[str, Workload]


def run_benchmark(
    platform: str | None, suites: Collection[str], match: str, with_peers: bool
) -> Run:
    """Return the timings of the cases in `suites` whose name contains `match`.

    An interrupt ends the run early, and keeps the timings so far.
    """
    try:
        device = jax.devices(platform)[0]
    except RuntimeError as error:
        raise BenchmarkError(f"JAX has no {platform}: {error}") from None
    if device.platform not in ("cpu", "gpu"):
        raise BenchmarkError(f"jaxshim does not run on a {device.platform}")
    cases = [c for c in generate_cases(device.platform) if c.suite in suites and match in c.name]
    if not cases:
        raise BenchmarkError(f"no case has a name that contains {match!r}")
    needed = {case.operation.needs for case in cases}
    notes = {n: "not installed" for n in needed if n and not is_module_available(n)}
    cases = [case for case in cases if case.operation.needs not in notes]
    peers: dict[str, Peer] = {}
    if with_peers and any(case.suite == "headline" for case in cases):
        peers, skipped = find_peers(device.platform)
        notes |= skipped

    timings = []
    try:
        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            for timing in tqdm(
                _measure_cases(cases, device, peers, notes), total=len(cases), leave=False
            ):
                timings.append(timing)
    except KeyboardInterrupt:
        notes["interrupted"] = f"after {len(timings)} of {len(cases)} cases"
    if not timings:
        raise BenchmarkError("; ".join(map(": ".join, notes.items())))
    processor = f"{_get_processor_name()}, {get_thread_limit()} threads, {get_instruction_set()}"
    hardware = device.device_kind if device.platform == "gpu" else processor
    return Run(hardware, get_configuration(), timings, notes)


def is_module_available(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # `name` is dotted, and its parent package is missing
        return False


def _measure_cases(
    cases: Sequence[Case], device: Any, peers: dict[str, Peer], notes: dict[str, str]
) -> Iterator[Timing]:
    single_calls = [case for case in cases if case.suite not in PROGRAM_SUITES]
    yield from _measure_single_calls(single_calls, device, peers, notes)
    yield from (_measure_program(c, device, notes) for c in cases if c.suite in PROGRAM_SUITES)


def _measure_program(case: Case, device: Any, notes: dict[str, str]) -> Timing:
    """Return the run and compile times of `case`. Nothing else compiles or runs meanwhile."""
    inputs = case.make_inputs()
    with case.configure_jax():
        operands = jax.device_put(inputs, device, may_alias=False)
        jaxshim.uninstall()
        _, stock, stock_seconds = _time_compilation(case, inputs, device)
        with jaxshim.installed():
            lowered, installed, installed_seconds = _time_compilation(case, inputs, device)
        if case.suite != "applications":
            _check_reaches_jaxshim(case, lowered)
        elif not _has_jaxshim_call(lowered):  # a valid result, since applications are not tuned
            notes[case.name] = "does not reach jaxshim"
        results, baseline_results = (jax.tree.leaves(f(*operands)) for f in (installed, stock))
        check_results(case, inputs, results, baseline_results)
        workloads = {
            "stock": _make_workload(stock, *operands),
            "jaxshim": _make_workload(installed, *operands),
        }
        seconds = time_alternately(workloads, device.platform)
    compile_seconds = CompileSeconds(stock_seconds, installed_seconds)
    return Timing(case, seconds["stock"], seconds["jaxshim"], None, None, {}, compile_seconds)


def _time_compilation(
    case: Case, inputs: Sequence[Array], device: Any
) -> tuple[Lowered, Compiled, float]:
    """Return `case` lowered and compiled from empty JAX caches, and the seconds that both took.

    Tracing is not timed, since the first trace also imports libraries and loads models.
    """
    jax.clear_caches()
    traced = _trace_function(case.operation.function, inputs, device)
    start = time.perf_counter()
    lowered = traced.lower()
    compiled = lowered.compile()
    return lowered, compiled, time.perf_counter() - start


def _trace_function(function: Callable[..., Any], inputs: Sequence[Array], device: Any) -> Traced:
    sharding = jax.device_put(0, device).sharding
    shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in inputs)
    return jax.jit(function).trace(*shapes)


def _has_jaxshim_call(lowered: Lowered) -> bool:
    return "@jaxshim_" in lowered.as_text()


def _check_reaches_jaxshim(case: Case, lowered: Lowered) -> None:
    if not _has_jaxshim_call(lowered):
        raise BenchmarkError(f"{case.name} does not reach jaxshim; see jaxshim.show_config()")


def _measure_single_calls(
    cases: Sequence[Case], device: Any, peers: dict[str, Peer], notes: dict[str, str]
) -> Iterator[Timing]:
    for group in itertools.batched(cases, get_thread_limit()):
        for case, inputs, workloads in prepare_cases(group, device):
            for name, peer in peers.items():
                if case.suite == "headline" and case.operation in peer.operations:
                    work, note = _prepare_peer(peer, case, inputs)
                    workloads |= {name: work} if work else {}
                    notes |= {f"{name}, {case.name}": note} if note else {}
            seconds = time_alternately(workloads, device.platform)
            for peer in peers.values():
                peer.free_memory_pool()
            stock, installed = seconds.pop("stock"), seconds.pop("jaxshim")
            copy = seconds.pop("copy", None)
            least = (
                estimate_min_seconds(case, copy, device)
                if copy and case.suite == "headline"
                else None
            )
            yield Timing(case, stock, installed, copy, least, seconds)


def prepare_cases(cases: Sequence[Case], device: Any) -> list[Prepared]:
    """Return `cases` compiled for `device` and checked, in parallel. Nothing is timed meanwhile."""

    def compile_and_check(case: Case, inputs: Sequence[Array], *sides: Lowered) -> Prepared:
        with jax.enable_x64(True):
            operands = jax.device_put(inputs, device, may_alias=False)
            stock, installed = (side.compile() for side in sides)
            results = jax.tree.leaves(installed(*operands))
            baseline_results = jax.tree.leaves(stock(*operands))
            check_results(case, inputs, results, baseline_results)
            workloads = {
                "stock": _make_workload(stock, *operands),
                "jaxshim": _make_workload(installed, *operands),
            }
            if case.suite in ("headline", "floors"):
                words = sum(x.nbytes for x in (*inputs, *results)) // 8
                source = jnp.ones(words, np.float32, device=device)
                workloads["copy"] = _make_workload(
                    jax.jit(jnp.negative).lower(source).compile(), source
                )
        return Prepared(case, inputs, workloads)

    def lower_function(function: Callable[..., Any], inputs: Sequence[Array]) -> Lowered:
        lowered: Lowered = _trace_function(function, inputs, device).lower()
        return lowered

    with ThreadPoolExecutor(len(cases)) as pool:
        inputs = list(pool.map(Case.make_inputs, cases))
        pairs = [(case.operation, x) for case, x in zip(cases, inputs, strict=True)]
        jaxshim.uninstall()
        stock = [
            lower_function(operation.baseline or operation.function, x) for operation, x in pairs
        ]
        with jaxshim.installed():
            installed = [lower_function(operation.function, x) for operation, x in pairs]
        for case, lowered in zip(cases, installed, strict=True):
            _check_reaches_jaxshim(case, lowered)
        return list(pool.map(compile_and_check, cases, inputs, stock, installed))


def check_results(
    case: Case, inputs: Sequence[Array], results: Sequence[Any], baseline_results: Sequence[Any]
) -> None:
    ratio = _compute_error_ratio(case, inputs, results, baseline_results)
    if not ratio < ERROR_BOUND:
        raise BenchmarkError(f"{case.name} is wrong: its error ratio is {ratio:.3g}")


def _compute_error_ratio(
    case: Case,
    inputs: Sequence[Array],
    results: Sequence[Any],
    baseline_results: Sequence[Any] = (),
) -> float:
    if case.operation.error_ratio is None:
        pairs = zip(map(np.asarray, results), map(np.asarray, baseline_results), strict=True)
        difference = np.max([abs(x - y).max() / abs(y).max() for x, y in pairs])
        tolerance = case.operation.tolerance_factor * np.finfo(case.dtype).eps ** 0.5
        return float(ERROR_BOUND * difference / tolerance)
    batch = len(results[0])
    count = min(batch, max(2, CHECKED_ENTRIES // inputs[0][0].size))
    sample = np.linspace(0, batch - 1, count).astype(int)
    return case.operation.error_ratio(*(np.asarray(x)[sample] for x in (*inputs, *results)))


def _make_workload(function: Compiled, *operands: Any) -> Workload:
    def wait_for_results(results: Any) -> None:
        (results[0] if isinstance(results, Sequence) else results).block_until_ready()

    return Workload(lambda: function(*operands), wait_for_results)


def _prepare_peer(peer: Peer, case: Case, inputs: Sequence[Array]) -> tuple[Workload | None, str]:
    """Return the workload of `peer`, sized to last two sampling periods, and a diagnostic note.

    An inaccurate peer is still timed. A peer that fails keeps the last batch size that succeeded.
    """
    work, note, count = None, "", min(case.batch, 64)
    try:
        larger = peer.make_workload(case.operation, inputs, count)
        ratio = _compute_error_ratio(
            case, inputs, peer.convert_results(case.operation, larger.start())
        )
        note = "" if ratio < ERROR_BOUND else f"its error ratio is {ratio:.3g}"
        work = larger
        while count < case.batch and (seconds := work.measure_seconds()) < 2 * SAMPLE_SECONDS:
            count = min(case.batch, count * min(1 + int(3 * SAMPLE_SECONDS / seconds), 32))
            larger = peer.make_workload(case.operation, inputs, count)
            larger.measure_seconds()
            work = larger
    except Exception as error:  # each library has its own exception types
        note = f"on {count} matrices, {type(error).__name__}: {str(error)[:80]}"
    return work, note


def _get_processor_name() -> str:
    description = Path("/proc/cpuinfo")
    for line in description.read_text().splitlines() if description.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return host.machine()
