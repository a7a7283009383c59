"""Fits a GARCH(1, 1) model to every two-year window of Google's daily returns, with optimistix.

Neither this script nor optimistix imports jaxshim. To time it with and without:

    python -m jaxshim compare examples/rolling_volatility.py

The prices, from 2004 to 2008, are from Yahoo Finance, and ship with Matplotlib as sample data.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from matplotlib import cbook

WINDOW_DAYS, DAYS_PER_YEAR = 504, 252
# The likelihood can have several local maxima.
INITIAL_LOGITS = [(persistence, share) for persistence in (0, 2, 4) for share in (-4, -2, 0)]


def predict_variances(parameters: jax.Array, returns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the variance of the day after `returns`, and that of each day given those before.

    `parameters` are the log of the long-run variance, the logit of the persistence, and the logit
    of the last return's share in the persistence. Any values give a stationary model.
    """
    persistence, share = jax.nn.sigmoid(parameters[1:])
    omega = jnp.exp(parameters[0]) * (1 - persistence)
    alpha, beta = persistence * share, persistence * (1 - share)

    def update_variance(variance: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        return omega + alpha * value**2 + beta * variance, variance

    return jax.lax.scan(update_variance, returns.var(), returns)


def compute_loss(parameters: jax.Array, returns: jax.Array) -> jax.Array:
    """Return the negative log posterior for each day, with a weak normal prior."""
    _, variances = predict_variances(parameters, returns)
    deviance = jnp.sum(jnp.log(variances) + returns**2 / variances)
    return (deviance + parameters @ parameters / 9) / (2 * len(returns))


def fit_window(logits: jax.Array, returns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Minimize from the two initial `logits`. Return the loss and the next day's variance."""
    initial = jnp.append(jnp.log(returns.var()), logits)
    solver = optx.BFGS(rtol=1e-5, atol=1e-5)
    parameters = optx.minimise(compute_loss, solver, initial, returns, throw=False).value
    return compute_loss(parameters, returns), predict_variances(parameters, returns)[0]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    prices = cbook.get_sample_data("goog.npz")["price_data"]
    returns = 100 * np.diff(np.log(prices["adj_close"]))  # in percent
    windows = np.lib.stride_tricks.sliding_window_view(returns, WINDOW_DAYS)
    logits = np.tile(np.array(INITIAL_LOGITS, float), (len(windows), 1))
    fits = jax.jit(jax.vmap(fit_window))(logits, windows.repeat(len(INITIAL_LOGITS), axis=0))
    losses, variances = np.reshape(fits, (2, len(windows), -1))
    best_variances = variances[np.arange(len(windows)), np.nanargmin(losses, axis=1)]
    volatility = np.sqrt(DAYS_PER_YEAR * best_variances)
    dates = prices["date"][WINDOW_DAYS:]
    print(f"{len(windows)} windows, {losses.size:,} fits")
    for name, index in [("lowest", volatility.argmin()), ("highest", volatility.argmax())]:
        print(f"{name} forecast: {volatility[index]:.1f}% a year, on {dates[index]}")


if __name__ == "__main__":
    main()
