"""Times several functions in round-robin order, so that noise affects them equally."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

# The workloads are sampled for at least this many rounds and this many seconds.
ROUNDS = {"cpu": 7, "gpu": 5}
CASE_SECONDS = {"cpu": 1.0, "gpu": 0.1}
# Hosts are noisy, so a speed-up below CLOSE_RATIO is sampled CLOSE_FACTOR times as long.
CLOSE_RATIO = 1.15
CLOSE_FACTOR = 5
# A slow case stops sooner: after this many rounds, once it has taken five times as long.
SLOW_ROUNDS = 3
# One sample repeats a short call for this long. On a GPU the calls are queued and
# awaited together, since waiting can take far longer than a call.
SAMPLE_SECONDS = 0.01


class Workload(NamedTuple):
    start: Callable[[], Any]
    finish: Callable[[Any], object]  # waits for what `start` returned
    batch_fraction: float = 1.0  # of the batch

    def measure_seconds(self, calls: int = 1) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            results = self.start()
        self.finish(results)
        return time.perf_counter() - began


def time_alternately(workloads: Mapping[str, Workload], platform: str) -> dict[str, float]:
    """Return the median time of each of `workloads`, scaled to the whole batch.

    The first two are the baseline and jaxshim, whose ratio decides when sampling stops.
    """
    samplers = [_Sampler(work, platform == "gpu") for work in workloads.values()]
    bursts = [sampler.burst for sampler in samplers]
    for sampler in samplers:  # a longer burst amortizes the wait, which would bias a tie
        sampler.burst = max(burst for burst in bursts if burst <= 2 * sampler.burst)
    rounds: list[list[float]] = []
    start = time.perf_counter()
    while True:
        rounds.append([sampler.take_sample() for sampler in samplers])
        spent = (time.perf_counter() - start) / CASE_SECONDS[platform] / (len(samplers) / 2)
        if len(rounds) > (ROUNDS[platform] if spent < 5 else SLOW_ROUNDS) and spent > 1:
            medians = [*map(statistics.median, zip(*rounds[1:], strict=True))]  # the first warms up
            is_close = medians[0] < CLOSE_RATIO * medians[1]
            if spent > CLOSE_FACTOR or not is_close:
                return dict(zip(workloads, medians, strict=True))


class _Sampler:
    def __init__(self, work: Workload, on_gpu: bool) -> None:
        self._work, self._on_gpu, self.burst = work, on_gpu, 1
        if on_gpu and work.measure_seconds() < SAMPLE_SECONDS:
            self.burst = 1 + int(SAMPLE_SECONDS * 8 / work.measure_seconds(8))

    def take_sample(self) -> float:
        """Return the median time of one call over one sampling period."""
        if self._on_gpu:
            return self._work.measure_seconds(self.burst) / self.burst / self._work.batch_fraction
        _wait_until_idle()
        deadline = time.perf_counter() + SAMPLE_SECONDS
        times = [self._work.measure_seconds()]
        while time.perf_counter() < deadline:
            times.append(self._work.measure_seconds())
        return statistics.median(times) / self._work.batch_fraction


def _wait_until_idle() -> None:
    """Wait for OpenBLAS's threads, which spin after a call and would slow the next sample."""
    for _ in range(25):
        used = time.process_time()
        time.sleep(0.012)  # other threads' time is counted only at the kernel's ticks
        if time.process_time() - used < 0.002:
            return
