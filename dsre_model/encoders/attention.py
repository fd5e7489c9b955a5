"""Give Hugging Face encoders an attention that trains quickly in bfloat16 on a CPU.

There the backward pass of torch's fused attention takes three to seven times as long as plain matrix products do. The
library's own plain attention turns to float32 for its mask, which loses that gain.
"""

from typing import Any

import torch
from torch import Tensor

_NAME = "dsre"


def use_fast_attention(model: Any) -> None:
    """Switch the model to this attention, if it would otherwise use torch's and lets that be replaced."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward
    from transformers.masking_utils import sdpa_mask

    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any) -> Any:
        if not (query.is_cpu and query.requires_grad and query.dtype == torch.bfloat16):
            return sdpa_attention_forward(module, query, key, value, mask, **options)
        scores = (query * (options.get("scaling") or query.shape[-1] ** -0.5)) @ key.transpose(2, 3)
        if mask is not None:
            scores += torch.where(mask, 0, -torch.inf).to(scores.dtype) if mask.dtype == torch.bool else mask
        return (scores.softmax(dim=-1) @ value).transpose(1, 2).contiguous(), None

    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_NAME, attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)
