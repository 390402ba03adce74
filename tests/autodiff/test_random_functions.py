"""The random functions have the right distributions, from each source of random numbers."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import minigrad as mg
from minigrad import nn, optim
from minigrad.autodiff.context import override_context
from minigrad.autodiff.random import RandomState, generate_key

COUNT = 4000
MIN_P_VALUE = 1e-3
WEIGHTS = np.array([0, 1, 2, 0, 5.0, 0])


@pytest.fixture(params=["global", "step", "generator"])
def options(request):
    """The keyword arguments, and the context, that select a source of random numbers."""
    mg.manual_seed(0)
    state = RandomState(mg.tensor(generate_key())) if request.param == "step" else None
    with override_context(random_state=state):
        yield {"generator": mg.Generator().manual_seed(1)} if request.param == "generator" else {}


def assert_frequencies(draws, probabilities):
    counts = np.bincount(np.ravel(draws.numpy()), minlength=len(probabilities))
    is_possible = probabilities > 0
    assert not counts[~is_possible].any()
    expected = probabilities[is_possible] * counts.sum()
    assert stats.chisquare(counts[is_possible], expected).pvalue > MIN_P_VALUE


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda x, **options: mg.rand_like(x, **options), stats.uniform()),
        (lambda x, **options: mg.randn_like(x, **options), stats.norm()),
        (lambda x, **options: mg.normal(x + 2, 3, **options), stats.norm(2, 3)),
        (lambda x, **options: x.normal_(-1, 0.5, **options), stats.norm(-1, 0.5)),
        (lambda x, **options: x.uniform_(-2, 3, **options), stats.uniform(-2, 5)),
        (lambda x, **options: x.exponential_(4, **options), stats.expon(scale=0.25)),
    ],
)
def test_continuous_draws_have_their_distribution(draw, expected, options):
    samples = draw(mg.zeros(COUNT, dtype=mg.float32), **options)
    assert stats.kstest(samples.numpy(), expected.cdf).pvalue > MIN_P_VALUE


def test_randint_is_uniform(options):
    assert_frequencies(mg.randint(-3, 4, (COUNT,), **options) + 3, np.full(7, 1 / 7))


def test_bernoulli_has_each_entrys_probability(options):
    means = mg.bernoulli(mg.tensor([0, 0.3, 1]).expand(COUNT, 3), **options).mean(0)
    assert_allclose(means, [0, 0.3, 1], rtol=0.08)


def test_randperm_draws_each_permutation_equally_often(options):
    permutations = list(itertools.permutations(range(3)))
    draws = [permutations.index(tuple(mg.randperm(3, **options).tolist())) for _ in range(300)]
    assert_frequencies(mg.tensor(draws), np.full(6, 1 / 6))


@pytest.mark.parametrize("padding", [0, 20])  # by comparisons, and by binary search
@pytest.mark.parametrize(("row_count", "sample_count"), [(COUNT, 1), (2, COUNT)])
def test_multinomial_follows_the_weights(row_count, sample_count, padding, options):
    weights = np.pad(WEIGHTS, padding)
    draws = mg.multinomial(np.tile(weights, (row_count, 1)), sample_count, True, **options)
    assert_frequencies(draws, weights / weights.sum())


def test_multinomial_without_replacement_renormalizes_after_each_draw(options):
    first, second = mg.multinomial(np.tile(WEIGHTS, (COUNT, 1)), 2, **options).unbind(1)
    p = WEIGHTS / WEIGHTS.sum()
    joint = p[:, None] * p / (1 - p[:, None]) * (1 - np.eye(len(p)))
    assert_frequencies(first * len(p) + second, joint.ravel())


def test_generator_repeats_after_reseeding_and_ignores_the_global_seed():
    generator = mg.Generator().manual_seed(5)
    first, second = (mg.randn(3, generator=generator) for _ in range(2))
    mg.manual_seed(1)
    assert_array_equal(mg.randn(3, generator=generator.manual_seed(5)), first)
    assert not np.isin(second.numpy(), first.numpy()).any()


def test_compiled_training_draws_the_numbers_of_eager_training():
    def compute_loss(model, x):
        logits = model(x[mg.randperm(len(x))] + mg.randn_like(x))
        actions = mg.multinomial(logits.softmax(-1), 1) + 0 * mg.randint(3, (len(x), 1))
        rewards = mg.bernoulli(logits.sigmoid()) * mg.randint(1, 4, (len(x), 1))
        return (logits.gather(1, actions) * rewards).mean()

    losses = []
    for compile in True, False:
        mg.manual_seed(0)
        model = nn.Linear(2, 3).to(np.float64)
        optimizer = optim.SGD(model.parameters(), 0.1)
        trainer = mg.Trainer(model, optimizer, objective=compute_loss, seed=0, compile=compile)
        history = trainer.fit(np.arange(16.0).reshape(8, 2) / 16, epochs=4)
        assert history.compiled == compile
        losses.append(history.loss)
    assert_allclose(*losses, rtol=1e-9)
