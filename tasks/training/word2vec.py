"""Learn word vectors from the training text, for users who bring none."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from gensim.models import Word2Vec

from dsre.tasks.config.schema import PreprocessSettings
from dsre_model.features.words import normal_form
from dsre_model.progress import Progress

_TOKENS_TO_CONVERGE = 2_000_000  # a smaller text gets more epochs
_MOST_EPOCHS = 200
_SEPARATOR = "\x1f"


def train_word2vec(sentences: Iterable[pa.ChunkedArray], settings: PreprocessSettings) -> tuple[list[str], np.ndarray]:
    """Return lower-case words and their vectors. Each distinct sentence counts once, however many pairs it has."""
    lower = cache(lambda token: normal_form(token, lowercase=True))
    joined = dict.fromkeys(s for part in sentences for s in pc.unique(pc.binary_join(part, _SEPARATOR)).to_pylist())
    text = [list(map(lower, sentence.split(_SEPARATOR))) for sentence in joined]
    counts = Counter(chain.from_iterable(text))
    epochs = max(settings.word2vec_epochs, min(_MOST_EPOCHS, math.ceil(_TOKENS_TO_CONVERGE / counts.total())))
    model = Word2Vec(
        vector_size=settings.word_size,
        min_count=min(settings.min_count, max(counts.values())),
        sg=1,
        workers=1,  # more would give other vectors on every run
        seed=0,
    )
    model.build_vocab_from_freq(counts, corpus_count=len(text))
    progress, shuffler = Progress("preprocess: word2vec", epochs), np.random.default_rng(0)
    for start, end in pairwise(np.linspace(model.alpha, model.min_alpha, epochs + 1)):
        shuffled = [text[index] for index in shuffler.permutation(len(text))]  # they came sorted by pair
        model.train(shuffled, total_examples=len(text), epochs=1, start_alpha=start, end_alpha=end)
        progress.advance()
    return list(model.wv.index_to_key), model.wv.vectors
