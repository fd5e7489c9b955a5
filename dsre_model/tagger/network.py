"""Define the tagger: a pretrained encoder with a linear layer that gives each word piece a BIO tag."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dsre_model.devices import choose_device, fast_precision
from dsre_model.encoders.transformer import PretrainedEncoder
from dsre_model.errors import model_file
from dsre_model.features.words import piece_splitter
from dsre_model.schema import FORMAT_VERSION, Name, check_format_version
from dsre_model.tagger.windows import SHAPES, Pieces, Window, batches_of, to_pieces, windows_of

OUTSIDE = 0  # type t has the tags 1 + 2t, which begins a name, and 2 + 2t, which continues one
_SURE = 0.3  # the probability above which a name's edges are trusted; from 0.1 to 0.5 did about as well
_CORE = re.compile(r"(?s)[\w(\[+].*[\w)\]+]").search  # a name without stray punctuation, and of two characters at least
_PIECES_AT_ONCE = {"cpu": 2048, "cuda": 32_768}
# Two such characters in a row are in one word. The scripts that put no spaces between words are left out.
_WITHIN_WORD = re.compile(r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}").match


class Tagger(nn.Module):
    """Finds names of these `types` in raw text. A word is in a name if that is at least `threshold` likely."""

    def __init__(self, encoder: Path, types: Sequence[str | None], threshold: float) -> None:
        """Build on the transformer in the folder `encoder`, whose weights are not loaded yet."""
        super().__init__()
        self.types, self.threshold, self.encoder = list(types), threshold, PretrainedEncoder(str(encoder))
        self.splitter = piece_splitter(self.encoder.tokenizer.backend_tokenizer.to_str())
        self.shapes = nn.Parameter(torch.zeros(SHAPES, self.encoder.model.get_input_embeddings().embedding_dim))
        self.tags = nn.Linear(self.encoder.model.config.hidden_size, 1 + 2 * len(types))

    def forward(self, texts: Sequence[Pieces] | Mapping[int, Pieces], windows: Sequence[Window]) -> Tensor:
        """Return the logits of each window's own pieces, end to end, as (pieces, tags)."""
        width = max(window.end - window.start for window in windows) + 2
        ids, shapes, is_read, is_own = np.zeros((4, len(windows), width), np.int64)
        for row, (text, start, end, first, last) in enumerate(windows):
            ids[row, : end - start + 2] = [self.encoder.opening, *texts[text].ids[start:end], self.encoder.closing]
            shapes[row, 1 : end - start + 1] = texts[text].shapes[start:end]
            is_read[row, : end - start + 2], is_own[row, first - start + 1 : last - start + 1] = 1, 1
        device = self.shapes.device
        ids_, shapes_, is_read_, is_own_ = (torch.from_numpy(x).to(device) for x in (ids, shapes, is_read, is_own))
        vectors = self.encoder.model.get_input_embeddings()(ids_) + nn.functional.embedding(shapes_, self.shapes)
        with fast_precision(device):
            states = self.encoder.model(inputs_embeds=vectors, attention_mask=is_read_).last_hidden_state
        return self.tags(states[is_own_.bool()].float())

    @torch.no_grad()
    def probabilities(self, texts: Sequence[Pieces]) -> list[np.ndarray]:
        """Return each text's probabilities, as (pieces, tags)."""
        found = [np.zeros((len(pieces.ids), self.tags.out_features), np.float32) for pieces in texts]
        for batch in batches_of(windows_of(texts), _PIECES_AT_ONCE[self.shapes.device.type]):
            rows = self(texts, batch).softmax(dim=1).cpu().split([window.last - window.first for window in batch])
            for window, own in zip(batch, rows, strict=True):
                found[window.text][window.first : window.last] = own
        return found

    def find(self, texts: Sequence[str]) -> list[list[Name]]:
        """Return the names in each text."""
        pieces = to_pieces(self.splitter, texts)
        scored = zip(texts, pieces, self.probabilities(pieces), strict=True)
        return [list(self.names(*each, self.threshold)) for each in scored]

    def names(self, text: str, pieces: Pieces, probabilities: np.ndarray, threshold: float) -> Iterator[Name]:
        """Yield the sure names, and then the others that reach the threshold, which would blur the sure ones' edges."""
        sure = list(self._decoded(text, pieces, probabilities, _SURE))
        taken = {at for name in sure for at in range(name.start, name.end)}
        others = self._decoded(text, pieces, probabilities, threshold)
        yield from (*sure, *(name for name in others if taken.isdisjoint(range(name.start, name.end))))

    def _decoded(self, text: str, pieces: Pieces, probabilities: np.ndarray, threshold: float) -> Iterator[Name]:
        """Decode one text's tags, a word at a time. A word's first piece tells whether it begins a name."""
        starts, ends = pieces.starts.tolist(), pieces.ends.tolist()
        firsts = np.flatnonzero([not (at and _WITHIN_WORD(text, start - 1)) for at, start in enumerate(starts)])
        if not len(firsts):
            return
        bounds = np.append(firsts, len(starts))
        means = np.add.reduceat(probabilities, firsts) / np.diff(bounds)[:, None]
        by_type = means[:, 1::2] + means[:, 2::2]  # (words, types)
        inside = by_type.sum(axis=1) >= threshold
        begins = probabilities[firsts, 1::2].sum(axis=1) > probabilities[firsts, 2::2].sum(axis=1)
        continues = np.append(False, inside[1:] & inside[:-1] & ~begins[1:])
        breaks = np.append(np.flatnonzero(~continues), len(firsts))
        for first in np.flatnonzero(inside & ~continues):
            stop = breaks[breaks.searchsorted(first, "right")]
            kind = self.types[by_type[first:stop].sum(axis=0).argmax()]
            if core := _CORE(text, starts[bounds[first]], ends[bounds[stop] - 1]):
                yield Name(*core.span(), kind)

    def save(self, folder: Path) -> None:
        """Write the tagger to a folder that needs no other file to load."""
        self.encoder.save_without_weights(folder)
        weights = {name: values.half().contiguous().cpu() for name, values in self.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")  # halved, since every model's folder has a copy
        stored = {"format_version": FORMAT_VERSION, "types": self.types, "threshold": self.threshold}
        (folder / "tagger.json").write_text(json.dumps(stored, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, device: str = "auto") -> "Tagger":
        with model_file(folder / "tagger.json") as path:
            stored = json.loads(path.read_bytes())
            check_format_version(stored["format_version"], folder)
            tagger = cls(folder, stored["types"], stored["threshold"])
        with model_file(folder / "weights.safetensors") as path:
            tagger.load_state_dict(load_file(path))
        return tagger.to(choose_device(device))
