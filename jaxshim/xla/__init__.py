"""The JAX integration: registration, the custom call, lowering rules and `explain`."""

import jax

_OLDEST_JAX = (0, 11, 2)

if jax.__version_info__ < _OLDEST_JAX:
    raise ImportError(
        f"jaxshim needs JAX {'.'.join(map(str, _OLDEST_JAX))} or newer, and this is "
        f"{jax.__version__}; run pip install --upgrade jax. JAX itself is unchanged."
    )
