"""Registers jaxshim's capsules by hand, and calls one with no help from its lowering rules."""

import argparse

import jax
import jax.numpy as jnp

import jaxshim

XLA_NAMES = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}


@jax.jit
def compute_cholesky(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the lower Cholesky factors of `a`, and LAPACK's `info` for each."""
    results = [
        jax.ShapeDtypeStruct(a.shape, a.dtype),
        jax.ShapeDtypeStruct(a.shape[:-2], jnp.int32),
    ]
    call = jax.ffi.ffi_call("jaxshim_potrf", results, vmap_method="broadcast_all")
    c, info = call(a, lower=True)
    return c, info


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", nargs="?", choices=XLA_NAMES, default="cpu")
    platform = parser.parse_args().platform
    for name, capsule in jaxshim.registrations(platform).items():
        jax.ffi.register_ffi_target(name, capsule, platform=XLA_NAMES[platform])

    a = jnp.array([[[4.0, 2], [2, 5]], [[1, 2], [2, 1]]], device=jax.devices(platform)[0])
    c, info = compute_cholesky(a)
    print("factors:", c.tolist())
    print("info:", info.tolist())


if __name__ == "__main__":
    main()
