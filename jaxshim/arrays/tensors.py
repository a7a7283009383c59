"""PyTorch's tensors, as NumPy or CuPy arrays on the same memory and stream."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxshim.core.calls import Array


def is_tensor(value: object) -> bool:
    """Avoids importing PyTorch: unless it is loaded, `value` cannot be a tensor."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def call_on_arrays(function: str, compute: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Return `compute(**arguments)`, with tensors converted to arrays and the results back."""
    tensors = {name: x for name, x in arguments.items() if is_tensor(x)}
    if not tensors:
        return compute(**arguments)
    torch = sys.modules["torch"]
    device = next((x.device for x in tensors.values() if x.is_cuda), torch.device("cpu"))
    for name, value in arguments.items():
        if error_text := _find_device_error(value, device):
            raise TypeError(f"{function}: {name} {error_text}")
    with _use_current_stream(device):
        arrays = {name: as_array(function, name, x) for name, x in tensors.items()}
        try:
            return as_tensors(compute(**{**arguments, **arrays}))
        except np.linalg.LinAlgError as error:
            raise torch.linalg.LinAlgError(str(error)) from None


def promote_integers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the integer tensors among `arguments`, in the dtype to which PyTorch promotes them."""
    torch = sys.modules["torch"]
    tensors = {name: x for name, x in arguments.items() if is_tensor(x)}
    inexact = [x.dtype for x in tensors.values() if x.is_floating_point() or x.is_complex()]
    dtype = inexact[0] if inexact else torch.get_default_dtype()
    return {name: x.to(dtype) for name, x in tensors.items() if x.dtype not in inexact}


def as_tensors(results: Any) -> Any:
    if isinstance(results, list | tuple):
        return getattr(results, "_make", type(results))(map(as_tensors, results))
    torch = sys.modules["torch"]
    if isinstance(results, np.ndarray | np.generic):
        return torch.from_numpy(np.asarray(results))
    return torch.from_dlpack(results) if hasattr(results, "__dlpack__") else results


def _find_device_error(value: Any, device: Any) -> str | None:
    if not is_tensor(value):
        is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        return f"has type {type(value).__name__}, expected a tensor like the others" * is_foreign
    if value.device != device and not (value.is_cpu and value.ndim == 0):
        return f"is on {value.device}, expected {device}"
    return None


@contextlib.contextmanager
def _use_current_stream(device: Any) -> Iterator[None]:
    if device.type == "cpu":
        yield
        return
    import cupy

    torch = sys.modules["torch"]
    stream = torch.cuda.current_stream(device).cuda_stream
    protocol = types.SimpleNamespace(__cuda_stream__=lambda: (0, stream))  # older PyTorch lacks it
    # A tensor's `__dlpack__` raises unless its device is also PyTorch's current one.
    with (
        torch.cuda.device(device),
        cupy.cuda.Device(device.index),
        cupy.cuda.Stream.from_external(protocol),
    ):
        yield


def as_array(function: str, name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise TypeError(
            f"{function}: {name} requires a gradient, which jaxshim has only for JAX; "
            "detach it, or use torch.linalg"
        )
    try:
        plain = tensor.detach().resolve_conj().resolve_neg()
        return sys.modules["cupy"].from_dlpack(plain) if plain.is_cuda else plain.numpy()
    except (TypeError, RuntimeError) as error:  # a dtype, a layout or a transformation of PyTorch's
        raise TypeError(f"{function}: {name} is not a plain array: {error}") from None
