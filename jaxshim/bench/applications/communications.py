"""Signal detection in a MIMO receiver."""

import jax
import jax.numpy as jnp

from jaxshim.bench.operations import Array, Random
from jaxshim.bench.programs import make_program_operation

NOISE_VARIANCE = 0.1


def _equalize_lmmse(channel: jax.Array, received: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return unbiased estimates of the transmitted symbols, and their noise variances."""
    adjoint = channel.conj().T
    gram = adjoint @ channel + NOISE_VARIANCE * jnp.eye(len(adjoint), dtype=channel.dtype)
    equalizer = jnp.linalg.solve(gram, adjoint)
    gains = jnp.diagonal(equalizer @ channel).real
    return equalizer @ received / gains, 1 / gains - 1


def _make_transmissions(random: Random, antenna_count: int, stream_count: int) -> tuple[Array, ...]:
    """Return Rayleigh-fading channels, and the signal received through each."""
    channel, symbols = random(antenna_count, stream_count) / 2**0.5, random(stream_count, 1)
    noise = (NOISE_VARIANCE / 2) ** 0.5 * random(antenna_count, 1)
    return channel, (channel @ symbols / 2**0.5 + noise)[..., 0]


MIMO_DETECTION = make_program_operation("mimo_lmmse", _equalize_lmmse, _make_transmissions)
