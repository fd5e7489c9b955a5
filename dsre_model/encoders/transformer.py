"""Encode sentences with any Hugging Face encoder, with the head between two @ and the tail between two #.

A sentence's vector is the hidden states at the two entity-start markers (Soares et al. 2019).
"""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from dsre_model.batches import Ranges, Sentences
from dsre_model.encoders.attention import use_fast_attention
from dsre_model.errors import DownloadError, DsreError
from dsre_model.features.words import FIRST_WORD, MAX_DISTANCE
from dsre_model.settings import NetworkSettings

_MARKERS = "@#"
_FEWEST_PIECES = 3  # that a real tokenizer has besides its special ones; an empty one may have a space or two
_LONGEST_NAME = 40  # pieces; with the words near the names, a sentence stays within any encoder's limit
_PIECES_AT_ONCE = 1024  # sentences of like length go together, so that little is padding


def pretrained(kind: str, source: str | Path, **options: Any) -> Any:
    """Load a model, tokenizer or config with the Auto class named `kind`, without pickles or the model's own code."""
    if not find_spec("transformers"):
        raise DsreError("A transformer needs the transformers library.\nRun: pip install transformers")
    # Or, for a model without safetensors, it asks a web service to open a pull request on the model's repository.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    import transformers as library

    library.utils.logging.disable_progress_bar()
    options |= {"use_safetensors": True, "dtype": torch.float32} if kind == "AutoModel" else {}
    try:
        loaded = getattr(library, kind).from_pretrained(source, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        if "connect" in str(error).lower():
            raise DownloadError(
                f"The transformer {source} cannot be downloaded, since Hugging Face cannot be reached.\n"
                "Run again with a network, or copy its folder here and set `transformer` or `ner_encoder` to that."
            ) from error
        raise DsreError(
            f"The transformer {source} cannot be loaded: {str(error).strip().splitlines()[0]}\n"
            "Give the name of an encoder on Hugging Face with safetensors weights, or a folder that holds one."
        ) from error
    # Without its files, the library makes a tokenizer that knows only its special tokens.
    if kind == "AutoTokenizer" and len(loaded) - len(loaded.all_special_ids) < _FEWEST_PIECES:
        raise DsreError(
            f"The transformer {source} has no tokenizer files, so it would read every word as unknown.\n"
            "Save its tokenizer into the same folder, with the tokenizer's `save_pretrained`."
        )
    if kind == "AutoTokenizer" and not getattr(loaded, "is_fast", False):
        raise DsreError(f"The transformer {source} has no fast tokenizer.\nGive an encoder that has a tokenizer.json.")
    if kind == "AutoConfig" and (loaded.is_encoder_decoder or loaded.model_type in _decoders()):
        raise DsreError(
            f"The transformer {source} is a {loaded.model_type} model, which is no encoder.\nGive one like BERT."
        )
    return loaded


def _decoders() -> set[str]:
    """Return the types of model that only read from left to right."""
    from transformers.models.auto import modeling_auto

    return set(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES) - set(modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES)


class PretrainedEncoder(nn.Module):
    """Wraps a Hugging Face encoder. Its weights are random until `load_pretrained` or a saved state replaces them."""

    def __init__(self, source: str, attention: str | None = None) -> None:
        super().__init__()
        self.source, self.tokenizer = source, pretrained("AutoTokenizer", source)
        from transformers import AutoModel

        config = pretrained("AutoConfig", source)
        self.model = AutoModel.from_config(config, dtype=torch.float32, attn_implementation=attention).eval()
        use_fast_attention(self.model)
        self.model.get_input_embeddings().requires_grad_(False)
        self.opening, *_, self.closing = self.tokenizer.encode("a")
        self.mask = self.tokenizer.mask_token_id or self.tokenizer.unk_token_id or 0

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that the encoder's own dropout is always off. On a CPU it is slow."""
        return self

    def load_pretrained(self) -> None:
        self.model.load_state_dict(pretrained("AutoModel", self.source).state_dict())

    def save_without_weights(self, folder: Path) -> None:
        """Save the config and the tokenizer. The weights are saved with the rest of the network's."""
        self.model.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


class Transformer(PretrainedEncoder):
    """Encodes a sentence for one pair."""

    def __init__(self, word_vectors: Tensor, settings: NetworkSettings) -> None:
        super().__init__(settings.transformer, "eager")  # which is faster on short sentences
        self.settings, self.size = settings, 2 * self.model.config.hidden_size
        self.markers = [self.tokenizer.encode(f" {marker}", add_special_tokens=False)[-1] for marker in _MARKERS]

    def forward(self, sentences: Sentences) -> Tensor:
        with torch.autocast(sentences.words.device.type, torch.bfloat16, enabled=self.settings.bfloat16):
            return self._encode(*self._with_markers(sentences))

    def _encode(self, pieces: Tensor, lengths: Tensor, markers: Tensor) -> Tensor:
        order, parts = lengths.argsort(descending=True, stable=True), []
        rest = order
        while len(rest):
            longest = int(lengths[rest[0]])
            count = max(1, _PIECES_AT_ONCE // longest)
            rows, rest = rest[:count], rest[count:]
            mask = torch.arange(longest, device=rows.device) < lengths[rows, None]
            states = self.model(input_ids=pieces[rows, :longest], attention_mask=mask.long()).last_hidden_state
            parts.append(states[torch.arange(len(rows), device=rows.device)[:, None], markers[rows]].flatten(1))
        return torch.cat(parts).float().tanh()[order.argsort()]

    def _with_markers(self, sentences: Sentences) -> tuple[Tensor, Tensor, Tensor]:
        """Insert the entity markers, and return the padded pieces, their lengths and the start markers' columns."""
        starts = sentences.segment_starts[:, 0]
        counts = sentences.segment_starts[:, -1] + sentences.segment_lengths[:, -1] - starts
        tokens = Ranges.of(starts, counts, int(counts.sum()))

        def cumsum_by_sentence(values: Tensor) -> Tensor:
            """Return the cumulative sums along the last axis, starting again at each sentence."""
            totals = values.cumsum(-1)
            return totals - (totals - values)[..., tokens.starts][..., tokens.owner]

        positions = torch.stack([sentences.head_positions, sentences.tail_positions])[:, tokens.indices]
        distances = (positions.long() - MAX_DISTANCE).abs()
        in_name = (distances == 0).long()
        number = cumsum_by_sentence(in_name) * in_name  # (2, tokens), from 1 within each name
        last = number[:, tokens.starts].scatter_reduce(1, tokens.owner.expand(2, -1), number, "amax")
        opens, closes = number == 1, number == last.clamp(max=_LONGEST_NAME)[:, tokens.owner]
        kept = opens.any(0) | closes.any(0) | (distances.amin(0) < MAX_DISTANCE) & (number.amax(0) <= _LONGEST_NAME)

        # Each token has five slots: two opening markers, itself and two closing markers. Most stay empty.
        words = (sentences.words[tokens.indices].long() - FIRST_WORD).clamp(min=0)
        head, tail = (torch.full_like(words, marker) for marker in self.markers)
        slots = torch.stack([head, tail, words, tail, head], dim=1)
        used = torch.stack([*opens, kept, *closes.flip(0)], dim=1).long()
        columns = (cumsum_by_sentence(used.sum(1)) - used.sum(1))[:, None] + used.cumsum(
            1
        )  # column 0 holds the opening piece
        lengths = torch.zeros_like(counts).index_add(0, tokens.owner, used.sum(1)) + 2
        pieces = words.new_full((len(counts), int(lengths.max())), self.tokenizer.pad_token_id or 0)
        pieces[tokens.owner[:, None].expand_as(used)[used > 0], columns[used > 0]] = slots[used > 0]
        pieces[:, 0] = self.opening
        pieces[torch.arange(len(counts)), lengths - 1] = self.closing
        return pieces, lengths, torch.stack([columns[opens[side], side] for side in (0, 1)], dim=1)


def transformers_in(network: nn.Module) -> Iterator[PretrainedEncoder]:
    return (module for module in network.modules() if isinstance(module, PretrainedEncoder))


def pretrained_parameters(network: nn.Module) -> list[Tensor]:
    """Return the trainable parameters of the network's transformers, which have their own learning rate."""
    return [each for encoder in transformers_in(network) for each in encoder.parameters() if each.requires_grad]
