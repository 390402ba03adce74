"""The Kullback-Leibler divergence, in closed form."""

import math

from ..autodiff import Tensor, ops
from .bernoulli import Bernoulli
from .categorical import Categorical
from .distribution import Distribution
from .independent import Independent
from .multivariate_normal import MultivariateNormal
from .normal import Normal


def _compute_term(p: Tensor, q: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """Return p log(p / q), which is 0 where p is 0, and otherwise ∞ where q is 0."""
    log_ratio = ops.where(p == 0, 0, log_p) - ops.where(p == 0, 0, log_q)
    return ops.where((p > 0) & (q == 0), math.inf, p * log_ratio)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return KL(p ‖ q) = E[log p(x) - log q(x)] for x drawn from `p`, for each pair of the batch.

    Raises:
        NotImplementedError: there is no closed form for this pair of types.
    """
    match p, q:
        case Normal(), Normal():
            ratio = p.scale / q.scale
            return 0.5 * (ratio**2 + ((p.loc - q.loc) / q.scale) ** 2 - 1) - ops.log(ratio)
        case MultivariateNormal(), MultivariateNormal():
            ratio = ops.linalg.solve_triangular(q.scale_tril, p.scale_tril, lower=True)
            trace = ops.sum(ratio**2, (-2, -1))
            return (
                trace / 2 - q.log_prob(p.loc) - p.entropy()
            )  # the cross-entropy, less the entropy
        case Categorical(), Categorical():
            return ops.sum(_compute_term(p.probs, q.probs, p.logits, q.logits), -1)
        case Bernoulli(), Bernoulli():
            ones = _compute_term(p.probs, q.probs, p.log_prob(1), q.log_prob(1))
            return ones + _compute_term(1 - p.probs, 1 - q.probs, p.log_prob(0), q.log_prob(0))
        case Independent(), Independent() if (
            p.reinterpreted_batch_ndims == q.reinterpreted_batch_ndims
        ):
            return p.sum_event_axes(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(
        f"kl_divergence has no closed form for p={p!r} and q={q!r}. Estimate it as the mean of "
        "p.log_prob(x) - q.log_prob(x) over samples x of p."
    )
