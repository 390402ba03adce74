"""Samples against closed forms. tests/differential compares the other methods with PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import distributions as D

COUNT = 20_000
COVARIANCE = [[2.0, 0.8], [0.8, 1.0]]
PAIRS = [
    (D.Normal([1.0, -2.0], [0.5, 2.0]), D.Normal(0.0, 1.5)),
    (D.Bernoulli([0.2, 0.7]), D.Bernoulli(logits=[0.3, -1.0])),
    (D.Categorical([[1, 0, 3], [2, 2, 1]]), D.Categorical(logits=[0.0, 1.0, -1.0])),
    (D.Independent(D.Normal([1.0, 2.0], 1.0), 1), D.Independent(D.Normal([0.0, 0.0], 2.0), 1)),
    (D.MultivariateNormal([1.0, 0.0], COVARIANCE), D.MultivariateNormal([0.0, 1.0], np.eye(2))),
]


@pytest.fixture(autouse=True)
def seed_generator():
    mg.manual_seed(0)


@pytest.mark.parametrize("p", [*[p for p, _ in PAIRS], D.Uniform([0.0, -1.0], 3.0)], ids=repr)
def test_entropy_is_the_mean_negative_log_probability_of_samples(p):
    assert_allclose(-p.log_prob(p.sample((COUNT,))).mean(0), p.entropy(), rtol=0.03)


@pytest.mark.parametrize(("p", "q"), PAIRS, ids=repr)
def test_kl_divergence_is_the_mean_log_ratio_of_samples(p, q):
    x = p.sample((COUNT,))
    assert_allclose((p.log_prob(x) - q.log_prob(x)).mean(0), D.kl_divergence(p, q), rtol=0.06)


def test_multivariate_samples_have_the_covariance():
    samples = D.MultivariateNormal([1.0, 0.0], COVARIANCE).sample((COUNT,))
    assert_allclose(np.cov(samples.numpy().T), COVARIANCE, rtol=0.05)


def test_rsample_gives_the_gradient_of_an_expectation():
    gradient = mg.grad(lambda p: (D.Normal(p[0], p[1]).rsample((COUNT,)) ** 2).mean())([1.0, 2.0])
    assert_allclose(gradient, [2, 4], rtol=0.05)  # of μ² + σ²


def test_excluded_category_has_no_effect_on_gradients():
    def compute_loss(logits):
        p = D.Categorical(logits=logits)
        return p.entropy() + p.log_prob(0) + D.kl_divergence(p, D.Categorical(logits=2 * logits))

    expected = mg.grad(compute_loss)([0.5, 1.0])
    assert_allclose(mg.grad(compute_loss)([0.5, 1.0, -np.inf]), [*expected.numpy(), 0])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("D.Normal(0.0, [1.0, -2.0])", "scale.*-2"),
        ("D.Normal(0.0, 0.0)", "scale"),
        ("D.Uniform(1.0, 1.0)", "high - low"),
        ("D.Bernoulli(1.5)", "probs.*1.5"),
        ("D.Bernoulli(0.5).log_prob(2)", "value"),
        ("D.Categorical()", "exactly one"),
        ("D.Categorical([2.0, -1.0])", "probs"),
        ("D.Categorical([0.5, 0.5]).log_prob(-1)", "index -1"),
        ("D.Categorical([0.5, 0.5]).log_prob(0.5)", "value"),
        ("D.Categorical([0.5, 0.5]).rsample()", "log_prob"),
        ("D.Independent(D.Normal(0.0, 1.0), 1)", "reinterpreted_batch_ndims=1"),
        ("D.MultivariateNormal([0.0], COVARIANCE)", r"\(1,\).*\(2, 2\)"),
        ("D.kl_divergence(D.Normal(0.0, 1.0), D.Uniform(0.0, 1.0))", "Normal.*Uniform"),
    ],
)
def test_invalid_argument_raises(expression, message):
    with pytest.raises((ValueError, IndexError, NotImplementedError), match=message):
        eval(expression)
