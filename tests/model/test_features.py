import numpy as np
import pyarrow as pa
import pytest
from toy import mention

from dsre_model.errors import DsreError
from dsre_model.features.words import UNK, WordFeaturiser, embedding_table

FEATURISER = WordFeaturiser(["mira", "voss", "left", "tarnow_bay", "."], lowercase=True)


def bags(*rows, featuriser=FEATURISER):
    return featuriser.bags(pa.Table.from_pylist(list(rows))).to_pylist()


def test_features_by_hand():
    (bag,) = bags(mention(["So", "Mira", "Voss", "left", "Tarnow_Bay", "."], (4, 5), (1, 3)))
    assert bag["token_ids"] == [[UNK, 2, 3, 4, 5, 6]]
    assert bag["head_distances"] == [[-4, -3, -2, -1, 0, 1]]
    assert bag["tail_distances"] == [[-1, 0, 0, 1, 2, 3]]
    assert (bag["segment_starts"], bag["segment_ends"]) == ([[0, 1, 4]], [[3, 5, 6]])


def test_a_joined_name_without_a_vector_falls_back_to_its_words():
    merge_states = bags(mention(["mira_voss", "left", "tarnow_bay", "_"], (0, 1), (2, 3)))
    assert merge_states == bags(mention(["mira", "voss", "left", "tarnow_bay", "?"], (0, 2), (3, 4)))


def test_cased_vectors_are_looked_up_as_written():
    cased = WordFeaturiser(["Nice", "nice"], lowercase=False)
    assert bags(mention(["nice", "Nice", "NICE"], (0, 1), (1, 2)), featuriser=cased)[0]["token_ids"] == [[3, 2, UNK]]


def test_a_long_sentence_keeps_both_entities():
    (bag,) = bags(mention(["left"] * 300, (2, 3), (290, 291)))
    assert len(bag["token_ids"][0]) == 300
    assert (bag["tail_distances"][0][0], bag["tail_distances"][0][290], bag["head_distances"][0][-1]) == (-30, 0, 30)


def test_a_bag_is_an_ordered_pair_with_the_union_of_its_labels():
    rows = [(("a", "b"), ["r2"]), (("b", "a"), []), (("a", "b"), []), (("a", "b"), ["r1", "r2"])]
    found = bags(*(mention(["x", "y"], (0, 1), (1, 2), pair, labels) for pair, labels in rows))
    assert [(b["head_id"], b["relations"], len(b["token_ids"])) for b in found] == [
        ("a", ["r1", "r2"], 3),
        ("b", [], 1),
    ]


@pytest.mark.parametrize("span", [(1, 1), (-1, 1), (1, 3)])
def test_a_bad_span_is_refused(span):
    with pytest.raises(DsreError, match="span"):
        bags(mention(["x", "y"], (0, 1), span))


def test_embeddings_have_unit_length_after_pad_and_unk():
    table = embedding_table(np.array([[3.0, 4.0], [0.0, 2.0]]))
    np.testing.assert_allclose(table, [[0, 0], [0.3, 0.9], [0.6, 0.8], [0, 1]], atol=1e-7)


def test_encoding_in_slices_changes_nothing(monkeypatch):
    words = ["mira_voss", "left", "x", "tarnow_bay", "."]
    rows = [mention(words[n % 2 :], (n % 3, 3), (3, 4), (str(n % 4), "b"), [f"r{n % 5}"][: n % 2]) for n in range(20)]
    whole = bags(*rows)
    monkeypatch.setattr("dsre_model.features.words.MENTIONS_AT_ONCE", 3)
    assert bags(*rows) == whole


def test_given_sizes_group_consecutive_mentions_and_keep_their_order():
    rows = [mention(["w1", "w2"], (0, 1), (1, 2), (head, "t")) for head in "bbba"]
    bags = FEATURISER.bags(pa.Table.from_pylist(rows), sizes=np.array([2, 1, 1]))
    assert [(bag["head_id"], len(bag["token_ids"])) for bag in bags.to_pylist()] == [("b", 2), ("b", 1), ("a", 1)]
