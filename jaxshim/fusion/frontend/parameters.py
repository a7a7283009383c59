"""The parameters of each primitive that regions implement or may ignore.

Any other parameter could change the meaning of an equation, and so ends a region.
"""

from collections.abc import Mapping
from typing import Any

from jax.lax import AccuracyMode

# Accepted on any primitive while their value is None, which selects the default behaviour.
_DEFAULT_ONLY = frozenset({"accuracy", "order", "out_dtype", "out_sharding", "reduction_order"})
# These also accept the highest accuracy, which `jax.scipy` itself requests for them.
_ACCURATE = ("exp", "expm1", "log", "log1p")
# Each key and each value lists names. xla/fallback.py checks JAX's linear-algebra primitives.
_TABLE = {
    "argmax argmin": "axes index_dtype",
    "bitcast_convert_type": "new_dtype",
    "broadcast_in_dim": "broadcast_dimensions shape sharding",
    "conj": "input_dtype",
    "concatenate": "dimension",
    "cond": "branches branches_platforms",
    "conv_general_dilated": "batch_group_count dimension_numbers feature_group_count lhs_dilation "
    "padding precision preferred_element_type rhs_dilation window_strides",
    "convert_element_type": "new_dtype sharding weak_type",
    "cummax cummin cumprod cumsum": "axis reverse",
    "custom_jvp_call": "call_jaxpr jvp_jaxpr_fun num_consts symbolic_zeros",
    "custom_linear_solve": "const_lengths jaxprs",
    "custom_vjp_call": "bwd call_jaxpr fwd_jaxpr_thunk num_consts out_trees symbolic_zeros",
    "dot_general": "dimension_numbers out_sharding precision preferred_element_type",
    "dynamic_slice": "slice_sizes",
    "empty": "dtype out_sharding shape",
    "empty2": "dtype memory_space",
    "eval_jaxpr": "call_jaxpr",
    "gather": "dimension_numbers fill_value indices_are_sorted mode out_sharding slice_sizes "
    "unique_indices",
    "integer_pow": "y",
    "iota": "dimension dtype shape sharding",
    "jaxshim": "call in_place",
    "jit": "compiler_options_kvs ctx_mesh donated_invars in_layouts in_shardings inline jaxpr "
    "keep_unused name out_layouts out_shardings",
    "name": "name",
    "pad": "padding_config",
    "platform_index": "platforms",
    "polynomial": "unroll",
    "pvary": "axes",
    "random_bits": "bit_width num_streams shape",
    "random_seed random_wrap": "impl",
    "random_split": "shape",
    "reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum": "axes out_sharding",
    "reduce_precision": "exponent_bits mantissa_bits",
    "remat2": "differentiated jaxpr policy prevent_cse",
    "reshape": "dimensions new_sizes sharding",
    "reshard": "concrete_mesh dst_sharding",
    "rev squeeze": "dimensions",
    "round": "rounding_method",
    "scan": "ft_in ft_out jaxpr length reverse unroll",
    "scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub": "dimension_numbers "
    "indices_are_sorted mode out_sharding unique_indices update_consts update_jaxpr",
    "slice": "limit_indices start_indices strides",
    "sort": "dimension is_stable num_keys",
    "split": "axis sizes",
    "stack unstack": "axis",
    "tile": "reps",
    "top_k": "axis is_stable k",
    "transpose": "permutation",
    "while": "body_jaxpr body_nconsts cond_jaxpr cond_nconsts",
}
_KNOWN = {name: set(known.split()) for names, known in _TABLE.items() for name in names.split()}


def find_unsupported_parameters(primitive_name: str, params: Mapping[str, Any]) -> list[str]:
    """Return the sorted names in `params` that regions do not implement for this primitive."""
    unknown = params.keys() - _KNOWN.get(primitive_name, set())
    if primitive_name in _ACCURATE and params.get("accuracy") is AccuracyMode.HIGHEST:
        unknown -= {"accuracy"}
    return sorted(x for x in unknown if x not in _DEFAULT_ONLY or params[x] is not None)
