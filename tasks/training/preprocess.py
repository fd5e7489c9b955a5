"""Turn mentions into bags of integers, with a vocabulary and its vectors."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsre.storage.readers.vectors import read_vectors
from dsre.storage.workspace import write_json
from dsre.tasks.config.schema import PreprocessSettings
from dsre.tasks.data.mention_batches import read_batches
from dsre.tasks.stage import stage
from dsre_model.errors import DsreError
from dsre_model.features.lists import flattened
from dsre_model.features.words import (
    PieceFeaturiser,
    WordFeaturiser,
    bagged,
    embedding_table,
    normal_form,
)
from dsre_model.progress import log
from dsre_model.schema import BAGS, SPAN_COLUMNS, SPLITS, TYPE_COLUMNS, write_table

_COLUMNS = ["head_id", "tail_id", "relations", "tokens", *SPAN_COLUMNS, *TYPE_COLUMNS, "split"]
_CASED_SHARE = 0.01  # a lower-case file may still hold a few words such as UNK


@stage()
def preprocess(
    output: Path,
    *,
    mentions: Path,
    vectors: Path | None,
    pretrained: Path | None,
    encoding: str,
    settings: PreprocessSettings,
) -> None:
    """Build the vocabulary and its word vectors, and encode each split's mentions as bags of token ids.

    A `pretrained` transformer brings its own vocabulary. Only the integers are held in memory whole, never the text.
    """
    featuriser: WordFeaturiser
    if pretrained:
        featuriser, matrix = _from_transformer(pretrained)
    elif vectors:
        featuriser, matrix = _from_file(vectors, encoding, mentions, settings.max_vocabulary)
    else:
        from dsre.tasks.training.word2vec import train_word2vec  # gensim takes a second to import

        words, matrix = train_word2vec(_train_sentences(mentions), settings)
        featuriser = WordFeaturiser(words, lowercase=True)

    parts: dict[str, list[pa.Table]] = {split: [] for split in SPLITS}
    for rows in read_batches(mentions, _COLUMNS):
        encoded = featuriser.encode(rows)
        for split in SPLITS:
            parts[split].append(encoded.filter(pc.equal(rows["split"], split)))
    (output / "bags").mkdir()
    for split in SPLITS:
        bags = bagged(parts.pop(split))
        if split == "train":
            write_json(output / "report.json", _coverage(bags, featuriser, vectors) | {"size": matrix.shape[1]})
        write_table(bags, BAGS, output / "bags" / f"{split}.parquet")
    featuriser.save(output / "vocabulary.json")
    np.save(output / "embeddings.npy", embedding_table(matrix))


def _train_sentences(mentions: Path) -> Iterator[pa.ChunkedArray]:
    for rows in read_batches(mentions, ["tokens", "split"]):
        yield rows["tokens"].filter(pc.equal(rows["split"], "train"))


class _TrainWords:
    """This set holds train's tokens in every form that may be looked up.

    It is built on first use, since only a vector file with more words than the limit needs it.
    """

    def __init__(self, mentions: Path) -> None:
        self.mentions = mentions

    def __contains__(self, word: object) -> bool:
        return word in self._forms

    @cached_property
    def _forms(self) -> set[str]:
        tokens = {t for part in _train_sentences(self.mentions) for t in pc.unique(pc.list_flatten(part)).to_pylist()}
        forms = {normal_form(token, lowercase) for token in tokens for lowercase in (False, True)}
        return forms | {part for form in forms for part in form.split("_")}


def _from_file(path: Path, encoding: str, mentions: Path, limit: int) -> tuple[WordFeaturiser, np.ndarray]:
    words, matrix = read_vectors(path, encoding, limit, _TrainWords(mentions))
    cased = sum(word != word.lower() for word in words)
    return WordFeaturiser(words, lowercase=cased <= _CASED_SHARE * len(words)), matrix


def _from_transformer(folder: Path) -> tuple[PieceFeaturiser, np.ndarray]:
    from dsre_model.encoders.transformer import pretrained

    tokenizer = pretrained("AutoTokenizer", folder).backend_tokenizer
    matrix = pretrained("AutoModel", folder).get_input_embeddings().weight.detach().numpy()
    pieces = [tokenizer.id_to_token(number) or "" for number in range(len(matrix))]
    return PieceFeaturiser(pieces, lowercase=False, tokenizer=tokenizer.to_str()), matrix


def _coverage(bags: pa.Table, featuriser: WordFeaturiser, vectors: Path | None) -> dict[str, float]:
    """Return the vocabulary's size and the share of the bags' tokens that it covers, which must be above 0."""
    known = np.isin(flattened(bags["token_ids"]), featuriser.unknown_ids, invert=True).mean()
    if not known:
        source = vectors or "the transformer's vocabulary"
        raise DsreError(f"No word of the training text is in {source}.\nGive one for the text's language, or none.")
    log.info("preprocess: %s words cover %.1f%% of train's tokens", f"{len(featuriser.words):,}", 100 * known)
    return {"words": len(featuriser.words), "share_of_train_tokens": float(known)}
