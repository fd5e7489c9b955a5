import numpy as np
import pyarrow as pa
import pytest
import torch
from toy import FEATURISER, mention, random_bags, random_mentions, toy_model, whole

from dsre_model.encoders import cnn
from dsre_model.kernels import encode as kernels
from dsre_model.training import passes


def pooling_inputs(model, bags):
    examples, encoder = model.learner.examples(bags), model.learner.network.encoder
    encoder.bias.data.uniform_(-0.1, 0.1, generator=torch.Generator().manual_seed(0))
    return examples.batch(*whole(examples)).sentences, *encoder.parameters()


def assert_kernel_equals_plain(inputs):
    fused, plain = kernels.encode(*inputs), cnn.encode(*inputs)
    torch.testing.assert_close(fused, plain)
    upstream = torch.randn(plain.shape, generator=torch.Generator().manual_seed(0))
    gradients = (torch.autograd.grad(output, inputs[1:], upstream) for output in (fused, plain))
    for ours, theirs in zip(*gradients, strict=True):
        torch.testing.assert_close(ours.to_dense(), theirs, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"window": 1},
        {"window": 5},
        {"window": 7},
        {"filters": 230, "word_size": 50},
        {"filters": 64, "word_size": 90},
    ],
    ids=str,
)
def test_kernel_equals_plain_torch(settings, seed):
    assert_kernel_equals_plain(pooling_inputs(toy_model(seed=seed, **settings), random_bags(seed, longest=90)))


def test_kernel_with_tied_windows_and_fewer_sentences_than_threads():
    bags = FEATURISER.bags(pa.Table.from_pylist([mention(["w1"] * 100, (0, 1), (1, 2), relations=["born_in"])]))
    assert_kernel_equals_plain(pooling_inputs(toy_model(), bags))


@pytest.mark.parametrize("preset", ["rank-cost", "dsre"])
def test_the_number_of_threads_changes_no_bit_and_is_left_as_it_was(monkeypatch, preset):
    monkeypatch.setitem(passes._TOKENS_PER_BATCH, "cpu", 2000)

    def scores(threads):
        torch.set_num_threads(threads)
        model = toy_model(preset, filters=230, word_size=50)
        model.fit(random_bags(0, pairs=300, longest=40))
        scored = model.score_bags(random_bags(1, pairs=300))
        assert torch.get_num_threads() == threads
        return scored

    before = torch.get_num_threads()
    try:
        assert np.array_equal(scores(1), scores(3))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("window", [3, 5])
def test_plain_torch_equals_a_slow_loop(window):
    model, mentions = toy_model("rank-att", window=window), random_mentions(1, pairs=4, longest=70)
    inputs = pooling_inputs(model, FEATURISER.bags(mentions))
    words, heads, tails, filters, bias = (tensor.detach().numpy() for tensor in inputs[1:])

    def position(at, start, end):
        return 30 + max(-30, min(30, at - start if at < start else max(0, at - end + 1)))

    def token(row, at):
        word = words[FEATURISER.lookup(row["tokens"][at])[0]] if 0 <= at < len(row["tokens"]) else np.zeros(6)
        head, tail = position(at, row["head_start"], row["head_end"]), position(at, row["tail_start"], row["tail_end"])
        return np.concatenate([word, heads[head], tails[tail]])

    for row, pooled in zip(mentions.to_pylist(), cnn.encode(*inputs).detach().numpy(), strict=True):
        length = len(row["tokens"])
        outputs = [sum(filters[:, k] @ token(row, at + k - window // 2) for k in range(window)) for at in range(length)]
        starts, ends = sorted([row["head_start"], row["tail_start"]]), sorted([row["head_end"], row["tail_end"]])
        segments = [outputs[: ends[0]], outputs[starts[0] : ends[1]], outputs[starts[1] :]]
        np.testing.assert_allclose(pooled, np.tanh([np.max(s, axis=0) + bias for s in segments]).ravel(), atol=1e-5)


def test_the_cnn_takes_the_highest_of_the_three_segments():
    def encoded(preset):
        learner = toy_model(preset).learner
        examples = learner.examples(random_bags(0))
        return learner.network.encoder(examples.batch(*whole(examples)).sentences)

    torch.testing.assert_close(encoded("cnn-att"), encoded("pcnn-att").unflatten(1, (3, -1)).amax(1))
