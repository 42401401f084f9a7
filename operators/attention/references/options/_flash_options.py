"""FlashAttention 2 and 3 take the same options. A build that was made without one raises."""

from types import ModuleType

import torch
from _flash import _longest


def attend(
    library: ModuleType,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    cu_seqlens: torch.Tensor | None,
    window: int | None = None,
    softcap: float | None = None,
    scale: float | None = None,
    kv_len: int | None = None,
    value_dim: int | None = None,
) -> torch.Tensor:
    reach = (window - 1, 0 if causal else window - 1) if window else (-1, -1)
    options = {"causal": causal, "softmax_scale": scale, "window_size": reach, "softcap": softcap or 0.0}
    if cu_seqlens is None:
        result = library.flash_attn_func(q, k, v, **options)
    else:
        bounds = cu_seqlens, cu_seqlens, _longest(cu_seqlens), _longest(cu_seqlens)
        result = library.flash_attn_varlen_func(q.squeeze(0), k.squeeze(0), v.squeeze(0), *bounds, **options)
    # Some releases of FlashAttention 3 return the log-sum-exp too.
    out: torch.Tensor = result[0] if isinstance(result, tuple) else result
    return out if cu_seqlens is None else out.unsqueeze(0)
