"""Registers the capsules with XLA."""

import threading

import jax

from jaxshim._capsules import PLATFORMS, load_targets, registrations
from jaxshim.cpu.regions import registry
from jaxshim.fusion.backends.llvm.executables import load_native_code

# JAX queues a target until the plugin for its platform loads, under XLA's name for it.
_XLA_NAMES = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}

# A trait applies to every call of a target, so command-buffer-compatible calls use a second one.
CAPTURED = "_captured"
CAPTURING_PLATFORM = "cuda"

_lock = threading.Lock()
_registered = False


def register() -> None:
    """Register every target with XLA, for use with `jax.ffi.ffi_call`.

    Idempotent. Starts no backend and no GPU context.
    """
    global _registered
    with _lock:
        if _registered:
            return
        registry.set_loader(load_native_code)
        capsules = {platform: registrations(platform) for platform in PLATFORMS}
        for platform, table in capsules.items():
            for name, capsule in table.items():
                jax.ffi.register_ffi_target(name, capsule, platform=_XLA_NAMES[platform])
        for name in set().union(*capsules.values()):
            jax.ffi.register_ffi_target_as_batch_partitionable(name)
        for name, target in load_targets(CAPTURING_PLATFORM).items():
            stages = dict.fromkeys(("initialize", "execute"), target.captured_capsule)
            jax.ffi.register_ffi_target(name + CAPTURED, stages, _XLA_NAMES[CAPTURING_PLATFORM])
            jax.ffi.register_ffi_target_as_batch_partitionable(name + CAPTURED)
        _registered = True
