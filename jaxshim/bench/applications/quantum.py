"""Quantum optimal control of two coupled qubits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import expm

from jaxshim.bench.programs import make_program_operation

TIME_STEP = 0.2
_IDENTITY = np.eye(2)
_PAULI_X = np.array([[0, 1], [1, 0]])
_PAULI_Y = np.array([[0, -1j], [1j, 0]])
_PAULI_Z = np.diag([1, -1])
_DRIFT_HAMILTONIAN = np.kron(_PAULI_Z, _PAULI_Z).astype(np.complex64)
_CONTROL_HAMILTONIANS = np.array(
    [np.kron(*pair) for p in (_PAULI_X, _PAULI_Y) for pair in [(p, _IDENTITY), (_IDENTITY, p)]],
    np.complex64,
)
_CNOT = np.eye(4, dtype=np.complex64)[[0, 1, 3, 2]]


def _compute_gate_fidelity(pulses: jax.Array) -> jax.Array:
    """Return the fidelity to CNOT of piecewise-constant `pulses`, with one row for each step."""

    def run_step(unitary: jax.Array, amplitudes: jax.Array) -> Any:
        hamiltonian = _DRIFT_HAMILTONIAN + jnp.tensordot(amplitudes, _CONTROL_HAMILTONIANS, 1)
        return expm(-1j * TIME_STEP * hamiltonian) @ unitary, None

    unitary, _ = jax.lax.scan(run_step, jnp.eye(4, dtype=jnp.complex64), pulses)
    return jnp.abs(jnp.trace(_CNOT.conj().T @ unitary) / 4) ** 2


FIDELITY_GRADIENT = make_program_operation(
    "quantum_control",
    jax.value_and_grad(_compute_gate_fidelity),
    lambda random, n, step_count: (random(step_count, len(_CONTROL_HAMILTONIANS)).real,),
)
