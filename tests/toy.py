"""Make small random mentions and models, with nothing but dsre_model."""

import random
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dsre_model.baselines.settings import BASELINE_PRESETS
from dsre_model.evaluation.metrics import Curve, correct_candidates, facts_of
from dsre_model.features.words import WordFeaturiser, embedding_table
from dsre_model.model import Model
from dsre_model.schema import MENTIONS, write_table
from dsre_model.settings import FUSION_PRESETS, PAPER_PRESETS

RELATIONS = ["born_in", "lives_in", "works_for"]
FILLERS = [f"w{number}" for number in range(12)]
FEATURISER = WordFeaturiser([*RELATIONS, *FILLERS], lowercase=True)


def mention(tokens, head, tail, pair=("h", "t"), relations=()):
    spans = dict(zip(["head_start", "head_end", "tail_start", "tail_end"], [*head, *tail], strict=True))
    return {"head_id": pair[0], "tail_id": pair[1], "tokens": tokens, "relations": list(relations), **spans}


def random_mentions(seed, pairs=12, longest=12):
    """Return mentions whose names may touch, nest or end the sentence. A pair's first has a word for each label."""
    rng = random.Random(seed)
    rows = []
    for pair in range(pairs):
        labels = rng.sample(RELATIONS, rng.choice([0, 0, 1, 1, 2]))
        for number in range(rng.randint(1, 4)):
            tokens = rng.choices([*FILLERS, "unknown"], k=rng.randint(2, longest)) + ([] if number else labels)
            starts = rng.sample(range(len(tokens)), 2)
            head, tail = ((start, min(len(tokens), start + rng.randint(1, 3))) for start in starts)
            rows.append(mention(tokens, head, tail, (f"h{pair:03}", f"t{pair:03}"), labels))
    return pa.Table.from_pylist(rows)


def write_test_mentions(mentions, path):
    rows = [row | {"split": "test", "text": "", "head_name": "", "tail_name": ""} for row in mentions.to_pylist()]
    write_table(pa.Table.from_pylist(rows, MENTIONS), MENTIONS, path)
    return path


def random_bags(seed, **options):
    return FEATURISER.bags(random_mentions(seed, **options))


def toy_model(preset="rank-cost", word_size=6, **settings):
    vectors = np.random.default_rng(0).normal(size=(len(FEATURISER.words), word_size))
    chosen = (PAPER_PRESETS | FUSION_PRESETS | BASELINE_PRESETS)[preset]
    small = {"filters": 8, "device": "cpu", "epochs": 2, "min_steps_per_epoch": 5, "members": 2, "hidden_size": 32}
    defaults = {name: value for name, value in small.items() if hasattr(chosen, name)}
    return Model.untrained(FEATURISER, embedding_table(vectors), RELATIONS, replace(chosen, **defaults | settings))


def auc(model, bags):
    facts = facts_of(bags)
    return Curve.of(model.score_bags(bags), correct_candidates(bags, RELATIONS, facts), len(facts)).auc()


def whole(examples):
    """Return the example indices and the sizes of one batch that holds everything."""
    return next(examples.partition(np.arange(len(examples)), np.array([0, len(examples)])))
