"""Forecasts a share's daily trading volume with a Gaussian process on a sliding window.

The process has a squared-exponential kernel on the last few days' volumes, approximated by
random Fourier features (Rahimi and Recht, 2007). Its posterior precision is then a sum with one
outer product for each day in the window. So a step is one update of its Cholesky factor, for the
day that enters, and one downdate, for the day that leaves. The program is run a second time with
a new factorization at every step, as a check. The series is Google's, from 2004 to 2008, from
Matplotlib's sample data.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from figures import save_figure
from jax.scipy.linalg import solve_triangular
from matplotlib import cbook
from matplotlib.figure import Figure

import jaxshim

LAGS = 5  # days of input to a forecast
WINDOW = 250  # days of training data
FEATURES = 512
LENGTH_SCALE = 4.0
NOISE = 0.3  # standard deviation, like the results, in the logarithm of the volume


def compute_features(series: jax.Array) -> jax.Array:
    """Return a feature row for each day of `series` after the first LAGS, from earlier days."""
    generator = np.random.default_rng(0)
    frequencies = generator.standard_normal((LAGS, FEATURES)) / LENGTH_SCALE
    phases = generator.uniform(0, 2 * np.pi, FEATURES)
    history = jnp.stack([series[lag : lag - LAGS] for lag in range(LAGS)], axis=-1)
    return jnp.cos(history @ frequencies + phases) * (2 / FEATURES) ** 0.5


@functools.partial(jax.jit, static_argnames="refactor")
def forecast_series(series: jax.Array, refactor: bool) -> jax.Array:
    """Return the mean and standard deviation for each day of `series` after the first window."""
    level = series[:WINDOW].mean()
    x, y = compute_features(series - level) / NOISE, (series[LAGS:] - level) / NOISE

    def run_step(state: tuple[jax.Array, ...], day: jax.Array) -> tuple[object, jax.Array]:
        precision, factor, moments = state
        new, old = x[day], x[day - WINDOW]
        whitened = solve_triangular(factor, jnp.stack([moments, new * NOISE], -1), lower=True).T
        mean, variance = whitened @ whitened[1]
        if refactor:
            precision += jnp.outer(new, new) - jnp.outer(old, old)
            factor = jax.lax.linalg.cholesky(precision, symmetrize_input=False)
        else:
            factor = jaxshim.linalg.cholesky_update(factor, new, lower=True)
            factor = jaxshim.linalg.cholesky_downdate(factor, old, lower=True)
        moments += new * y[day] - old * y[day - WINDOW]
        return (precision, factor, moments), jnp.stack([level + mean, (variance + NOISE**2) ** 0.5])

    precision = jnp.eye(FEATURES) + x[:WINDOW].T @ x[:WINDOW]
    state = (precision, jnp.linalg.cholesky(precision), x[:WINDOW].T @ y[:WINDOW])
    return jax.lax.scan(run_step, state, jnp.arange(WINDOW, len(y)))[1].T


def draw_forecast(
    dates: np.ndarray, actual: np.ndarray, mean: np.ndarray, spread: np.ndarray
) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    panel = figure.subplots()
    band = np.exp(mean - 2 * spread), np.exp(mean + 2 * spread)
    panel.fill_between(dates, *band, alpha=0.3, label="two standard deviations")
    panel.plot(dates, np.exp(mean), linewidth=1, label="forecast, a day ahead")
    panel.plot(dates, np.exp(actual), "k.", markersize=2, label="actual")
    panel.set(yscale="log", ylabel="shares traded")
    panel.legend()
    return figure


def time_function(
    function: Callable[[jax.Array], jax.Array], argument: jax.Array
) -> tuple[np.ndarray, float]:
    result = np.asarray(function(argument))  # compiles
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        function(argument).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("sliding_window.png"))
    output = parser.parse_args().output
    jax.config.update("jax_enable_x64", True)
    jaxshim.install()
    prices = cbook.get_sample_data("goog.npz")["price_data"]
    series, first = np.log(prices["volume"]), LAGS + WINDOW
    print(f"{len(series) - first} days, a {FEATURES} x {FEATURES} factor for each")

    expected, slow = time_function(
        functools.partial(forecast_series, refactor=True), jnp.asarray(series)
    )
    results, fast = time_function(
        functools.partial(forecast_series, refactor=False), jnp.asarray(series)
    )
    print(f"refactoring:         {slow * 1e3:8.1f} ms")
    print(f"update and downdate: {fast * 1e3:8.1f} ms  ({slow / fast:.1f}x)")
    print(f"largest difference:  {np.abs(results - expected).max():8.1e}")
    error, naive = (np.std(series[first:] - x) for x in (results[0], series[first - 1 : -1]))
    print(f"forecast error:      {error:8.3f}, against {naive:.3f} for repeating the day before")
    save_figure(draw_forecast(prices["date"][first:], series[first:], *results), output)


if __name__ == "__main__":
    main()
