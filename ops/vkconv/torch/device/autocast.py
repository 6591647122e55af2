"""`torch.autocast("vk")`, which casts the ops that it does on CUDA."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vkconv.torch import internals
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.patching import wrap
from vkconv.torch.internals import OpOverload

_NARROWED = """
    _convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc convolution conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input prelu addbmm addmm addmv addr baddbmm bmm
    chain_matmul einsum linalg_multi_dot linalg_vecdot linear matmul mm mv gru_cell lstm_cell
    rnn_relu_cell rnn_tanh_cell _thnn_fused_gru_cell _thnn_fused_lstm_cell
    scaled_dot_product_attention _scaled_dot_product_flash_attention _native_multi_head_attention
"""
_WIDENED = """
    acos asin cosh erfinv exp expm1 log log10 log1p log2 reciprocal rsqrt sinh softplus tan
    pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor group_norm layer_norm native_layer_norm rms_norm
    frobenius_norm.dim norm.Scalar norm.ScalarOpt_dim nuclear_norm nuclear_norm.dim renorm
    cdist cosine_similarity dist logsumexp pdist binary_cross_entropy_with_logits
    cosine_embedding_loss hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss
    mse_loss multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d poisson_nll_loss
    smooth_l1_loss soft_margin_loss triplet_margin_loss upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa linalg_matrix_sqrth
    _transformer_encoder_layer_fwd
"""
_WIDENED += "complex polar view_as_complex"  # CUDA would give complex32, which the device lacks.
_WIDENED_BY_DEFAULT = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int
    prod prod.dim_int softmax.int sum sum.dim_IntList
"""
_PROMOTED = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
"""

_KEY = "AutocastPrivateUse1"
_AUTOCAST = internals.key_set(torch.DispatchKey.AutocastPrivateUse1)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class _Casts(threading.local):
    def __init__(self) -> None:
        self.of_weights: dict[tuple[int, int, torch.dtype], tuple[Tensor, Tensor]] = {}
        """By the weight's identity and version. An entry holds the weight, and then its cast."""


_casts = _Casts()


def register() -> list[torch.library.Library]:
    own, rest = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    rest.fallback(torch.library.fallthrough_kernel, _KEY)
    for policy, names in POLICIES.items():
        for packet, _, overload in (name.partition(".") for name in names.split()):
            if not hasattr(torch.ops.aten, packet):  # It belongs to another release.
                continue
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            own.impl(op, functools.partial(_entry, policy, op), _KEY)

    @wrap(torch, "clear_autocast_cache")
    def clear(original: Callable[[], None]) -> None:
        _casts.of_weights.clear()
        original()

    return [own, rest]


def _entry(policy: Callable[..., Any], op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    with internals.excluding(_AUTOCAST), internals.without_torch_function():
        return policy(op, args, kwargs)


def _narrowed(op: OpOverload, args: Any, kwargs: Any) -> Any:
    return op(*_cast(args, torch.get_autocast_dtype(NAME)), **kwargs)


def _widened(op: OpOverload, args: Any, kwargs: Any) -> Any:
    return op(*_cast(args, torch.float32), **kwargs)


def _widened_by_default(op: OpOverload, args: Any, kwargs: Any) -> Any:
    """The op takes a `dtype`, and one that the caller gives is kept."""
    has_dtype = any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values()))
    return op(*args, **kwargs) if has_dtype else _widened(op, args, kwargs)


def _promoted(op: OpOverload, args: Any, kwargs: Any) -> Any:
    types = {each.dtype for each in args if _is_cast(each)}
    is_narrow = types <= {torch.get_autocast_dtype(NAME)}
    return op(*args, **kwargs) if is_narrow else _widened(op, args, kwargs)


def _refused(op: OpOverload, args: Any, kwargs: Any) -> Any:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast, since their gradients overflow. "
        "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss, without the sigmoid"
    )


POLICIES = {
    _narrowed: _NARROWED,
    _widened: _WIDENED,
    _widened_by_default: _WIDENED_BY_DEFAULT,
    _promoted: _PROMOTED,
    _refused: "binary_cross_entropy",
}


def _is_cast(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in _FLOATS and value.device.type == NAME


def _cast(value: Any, dtype: torch.dtype) -> Any:
    """A trained weight is cast once in a region. In inference its cast is left to the plan, which
    makes a constant of it.
    """
    if isinstance(value, list | tuple):
        return [_cast(each, dtype) for each in value]
    if not _is_cast(value) or value.dtype == dtype:
        return value
    is_trained = value.requires_grad and value.is_leaf and torch.is_grad_enabled()
    if not (is_trained and torch.is_autocast_cache_enabled()):
        return value.to(dtype)
    key = id(value), internals.version_of(value), dtype
    if key not in _casts.of_weights:
        _casts.of_weights[key] = value, value.to(dtype)
    return _casts.of_weights[key][1]
