import math

import pytest
import torch
from toy import RELATIONS, random_bags, toy_model, whole

from dsre_model.losses import RankingLoss, SoftmaxLoss, relation_penalty
from dsre_model.settings import PAPER_PRESETS, PaperSettings

# One bag, labelled {1, 2}, of the classes NA, 1, 2, 3. Row c holds the scores of r^c.
SCORES = torch.tensor([[-0.5, 2.5, 1.5, 0.0], [0.5, 2.0, 3.0, -1.0]])
LABELS = torch.tensor([1, 2])
LABEL_SETS = torch.tensor([[False, True, True, False]] * 2)

# Every preset, and every setting that changes a formula.
VARIANTS = [
    *((preset, {}) for preset in PAPER_PRESETS),
    ("rank-cost", {"hinge": True, "attention_scale": 0.5}),
    ("rank-cost", {"extraction": "separated", "relation_penalty": False, "na_weight": 0.1}),
    ("rank-cost", {"encoder": "cnn", "selector": "max"}),
    ("pcnn-att", {"activation": "tanh", "l2_weight": 0.01}),
    ("pcnn-ave", {"activation": "sigmoid", "extraction": "joint"}),
]


def ranking_loss(scores, labels, label_sets, na_weight, tie_weight):
    return RankingLoss(PaperSettings(na_weight=na_weight, tie_weight=tie_weight))(scores, labels, label_sets)


@pytest.mark.parametrize(
    ("scores", "tie_weight", "expected"),
    [
        # Eq. 11, with one r: softplus(0) + softplus(2) + 2 softplus(1)
        (SCORES[[0, 0]], 0, 0.693147 + 2.126928 + 2 * 1.313262),
        # Eq. 13: softplus(0) + softplus(1) against class 3, then softplus(-1) + softplus(2) against NA
        (SCORES, 0, 0.693147 + 1.313262 + 0.313262 + 2.126928),
        # Eq. 20 adds softplus(2) + softplus(0) for r^1, and softplus(1) + softplus(2) for r^2
        (SCORES, 1, 4.446599 + 2.126928 + 0.693147 + 1.313262 + 2.126928),
    ],
    ids=["rank-ave", "rank-att", "rank-cost"],
)
def test_ranking_loss_by_hand(scores, tie_weight, expected):
    assert ranking_loss(scores, LABELS, LABEL_SETS, 1, tie_weight).sum().item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("na_weight", "expected"), [(1, 6.002476 * 2), (0, 6.002476)])
def test_an_na_bag_by_hand(na_weight, expected):
    # pos(NA) = softplus(6) = neg(class 1), and γ adds nothing
    loss = ranking_loss(SCORES[:1], torch.tensor([0]), torch.tensor([[True, False, False, False]]), na_weight, 1)
    assert loss.item() == pytest.approx(expected, abs=1e-5)


def test_softmax_loss_by_hand():
    loss = SoftmaxLoss(PaperSettings())(torch.tensor([[1.0, 2.0, 5.0]]).log(), torch.tensor([1]), None)
    assert loss.item() == pytest.approx(math.log(4))


def test_penalty_by_hand_leaves_out_na():
    relations = torch.tensor([[100.0, 100.0], [3.0, 4.0], [-3.0, 4.0]], dtype=torch.float64)
    assert relation_penalty(relations).item() == pytest.approx(1e-6 * 4 + 1e-3 * 5)


def softplus(x):
    return torch.log(1 + torch.exp(x))


def bag_vector(network, sentences, c):
    if network.settings.selector == "ave":
        return sum(sentences) / len(sentences)
    if network.settings.selector == "max":
        return max(sentences, key=lambda s: (network.relations[c] @ s).item())
    powers = [torch.exp(network.settings.attention_scale * network.relations[c] @ s) for s in sentences]
    return sum(power / sum(powers) * s for power, s in zip(powers, sentences, strict=True))


def activated(network, scores):
    return scores if network.settings.activation == "none" else getattr(torch, network.settings.activation)(scores)


def slow_loss(network, sentences, labels):
    """One example's loss, straight from the formulas."""
    classes, settings = range(len(network.relations)), network.settings

    def f(r, c):
        return activated(network, network.relations[c] @ r + network.bias[c])

    def clipped(x):
        return x.clamp(min=0) if settings.hinge else x

    def pos(r, c):
        return softplus(2 * clipped(2.5 - f(r, c)))

    def neg(r, c):
        return softplus(2 * clipped(0.5 + f(r, c)))

    terms = []
    for c in labels:
        r = bag_vector(network, sentences, c)
        if settings.loss == "softmax":
            terms.append(-torch.log(torch.exp(f(r, c)) / sum(torch.exp(f(r, k)) for k in classes)))
            continue
        _, rival = max((f(r, k).item(), k) for k in classes if k not in labels)
        ties = sum(pos(r, other) for other in labels if other != c) + (neg(r, 0) if c else 0)
        terms.append((1 if c else settings.na_weight) * pos(r, c) + neg(r, rival) + settings.tie_weight * ties)
    return sum(terms)


def encode_alone(model, bag):
    examples = model.learner.examples(bag.set_column(2, "relations", [[["born_in"]]]))
    return list(model.learner.network.encoder(examples.batch(*whole(examples)).sentences))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("preset", "settings"), VARIANTS, ids=str)
def test_loss_and_gradients_equal_a_slow_loop(preset, settings, seed):
    model, bags = toy_model(preset, dropout=0, seed=seed, **settings), random_bags(seed)
    network = model.learner.network
    network.relations.data *= 10  # so that attention is far from even
    network.bias.data.normal_(generator=torch.Generator().manual_seed(seed))
    losses = []
    for row, names in enumerate(bags["relations"].to_pylist()):
        labels = [1 + RELATIONS.index(name) for name in names] or [0]
        label_sets = [labels] if network.settings.extraction == "joint" else [[label] for label in labels]
        losses += [slow_loss(network, encode_alone(model, bags.slice(row, 1)), each) for each in label_sets]
    slow = sum(losses) / len(losses)
    slow = slow + network.settings.l2_weight * sum((w**2).sum() for w in (network.relations, network.bias))
    if network.settings.relation_penalty:
        real = list(network.relations[1:])
        slow = slow + 1e-6 * (sum(real) / len(real)).norm() + 1e-3 * sum(w.norm() for w in real) / len(real)

    examples = model.learner.examples(bags)
    fast = network.loss(examples.batch(*whole(examples)))
    torch.testing.assert_close(fast, slow)
    parameters = list(network.parameters())
    for ours, theirs in zip(torch.autograd.grad(fast, parameters), torch.autograd.grad(slow, parameters), strict=True):
        assert ours.to_dense().abs().sum() > 0
        torch.testing.assert_close(ours.to_dense(), theirs.to_dense(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("preset", "settings"), VARIANTS, ids=str)
def test_scores_equal_a_slow_loop(preset, settings):
    model, bags = toy_model(preset, **settings), random_bags(7)
    network = model.learner.network
    network.relations.data *= 10
    network.bias.data += torch.tensor([0.3, -0.2, 0.1, 0.5])
    for row, scores in enumerate(model.score_bags(bags)):
        sentences = encode_alone(model, bags.slice(row, 1))
        for c, score in enumerate(scores, 1):
            vectors = sentences if network.settings.selector == "max" else [bag_vector(network, sentences, c)]
            expected = [activated(network, network.relations @ r + network.bias) for r in vectors]
            expected = [each.softmax(0) for each in expected] if network.settings.loss == "softmax" else expected
            assert score == pytest.approx(max(each[c].item() for each in expected), abs=1e-5)
