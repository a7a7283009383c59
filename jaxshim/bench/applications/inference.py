"""Statistical inference: MCMC with NumPyro, a simulated likelihood and a hidden Markov model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from jaxshim.bench.operations import Array, Random
from jaxshim.bench.programs import make_program_operation, make_unbatched_operation

NUTS_STEP_COUNT = 10
NUTS_MAX_TREE_DEPTH = 5


def _make_seeds(random: Random) -> Array:
    """Return a distinct seed for each item of the batch that `random` draws."""
    return np.arange(len(random(1, 1)), dtype=np.uint32)


def _define_normal_model(points: jax.Array) -> None:
    """Define a multivariate normal model of `points`, with an LKJ prior on the correlations."""
    import numpyro
    import numpyro.distributions as dist

    point_count, dimension = points.shape
    mean = numpyro.sample("mean", dist.Normal(0, 5).expand([dimension]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(2).expand([dimension]).to_event(1))
    factor = numpyro.sample("correlation_factor", dist.LKJCholesky(dimension, 2.0))
    likelihood = dist.MultivariateNormal(mean, scale_tril=scale[:, None] * factor)
    with numpyro.plate("points", point_count):
        numpyro.sample("observed", likelihood, obs=points)


def _sample_posterior(points: jax.Array, seed: jax.Array) -> Any:
    """Return the unconstrained samples of one NUTS chain.

    The chain is compared with stock JAX's sample by sample, not in distribution. Both use the
    same `seed`, so they differ only by rounding. In float64, with a fixed step size, at most 310
    leapfrog steps amplify that to far less than the tolerance of 1.5e-8. A U-turn or acceptance
    test changes its outcome only if it is within that rounding error of its threshold.
    """
    from numpyro.infer import NUTS, init_to_feasible

    kernel = NUTS(
        _define_normal_model,
        step_size=0.05,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=NUTS_MAX_TREE_DEPTH,
        init_strategy=init_to_feasible,
    )

    def run_step(state: Any, _: None) -> Any:
        state = kernel.sample(state, (points,), {})
        return state, state.z

    state = kernel.init(jax.random.key(seed), 0, model_args=(points,))
    return tuple(jax.lax.scan(run_step, state, length=NUTS_STEP_COUNT)[1].values())


def _make_chains(random: Random, dimension: int, point_count: int) -> tuple[Array, Array]:
    """Return correlated points and a seed for each chain."""
    return random(point_count, dimension) + random(point_count, 1) / 2 + 0.5, _make_seeds(random)


def _compute_simulated_likelihood(
    transition: jax.Array, observations: jax.Array, seed: jax.Array
) -> jax.Array:
    """Return the Student's t log-likelihood of `observations` about linearly filtered noise."""

    def run_step(carry: Any, observation: jax.Array) -> Any:
        state, key = carry
        key, noise_key = jax.random.split(key)
        state = transition @ state + 0.3 * jax.random.normal(noise_key, state.shape, state.dtype)
        return (state, key), stats.t.logpdf(observation, df=4.0, loc=state, scale=0.5).sum()

    start = jnp.zeros_like(observations[0]), jax.random.key(seed)
    terms: jax.Array = jax.lax.scan(run_step, start, observations)[1]
    return terms.sum()


def _make_noise_filters(random: Random, n: int, step_count: int) -> tuple[Array, ...]:
    return random(n, n) / (3 * n**0.5), random(step_count, n), _make_seeds(random)


def _compute_hmm_likelihood(logits: jax.Array, means: jax.Array, observations: jax.Array) -> Any:
    """Return the log-likelihood of a Gaussian HMM, by the scaled forward algorithm."""
    transition = jax.nn.softmax(logits)

    def run_step(filtered: jax.Array, observation: jax.Array) -> Any:
        log_emissions = stats.norm.logpdf(observation, means)
        shift = log_emissions.max()
        joint = (filtered @ transition) * jnp.exp(log_emissions - shift)
        evidence = joint.sum()
        return joint / evidence, jnp.log(evidence) + shift

    uniform = jnp.full_like(means, 1 / len(means))
    return jax.lax.scan(run_step, uniform, observations)[1].sum()


def _make_hmms(random: Random, state_count: int, step_count: int) -> tuple[Array, ...]:
    means, observations = (2 * random(1, k)[:, 0] for k in (state_count, step_count))
    return random(state_count, state_count), means, observations


NUTS_CHAINS = make_program_operation("numpyro_nuts", _sample_posterior, _make_chains, "numpyro")
ONE_NUTS_CHAIN = make_unbatched_operation(
    "one_numpyro_nuts", _sample_posterior, _make_chains, "numpyro"
)
NOISE_FILTER = make_program_operation(
    "noise_filter", _compute_simulated_likelihood, _make_noise_filters
)
HMM_GRADIENT = make_program_operation(
    "hmm_gradient", jax.value_and_grad(_compute_hmm_likelihood, (0, 1)), _make_hmms
)
