"""Probability distributions with the interface of `torch.distributions`.

`log_prob`, `entropy` and `rsample` are differentiable by the parameters. Samples come from
minigrad's random functions, so a function that draws them compiles.
"""

from ..autodiff.missing import define_module_getattr, expand_names
from .bernoulli import Bernoulli
from .categorical import Categorical
from .distribution import Distribution
from .independent import Independent
from .kl import kl_divergence
from .multivariate_normal import MultivariateNormal
from .normal import Normal
from .uniform import Uniform

__all__ = [
    "Bernoulli", "Categorical", "Distribution", "Independent", "MultivariateNormal", "Normal",
    "Uniform", "kl_divergence",
]  # fmt: skip
__getattr__ = define_module_getattr(
    __name__,
    expand_names(
        {
            "Beta Binomial Dirichlet Gamma Poisson StudentT": (
                "write its log density with mg.special.gammaln, and sample with NumPy"
            ),
            "Exponential Laplace Gumbel Cauchy": "apply its inverse CDF to mg.rand",
            "LogNormal TransformedDistribution": (
                "transform the samples of Normal, and subtract log |derivative| from log_prob"
            ),
            "OneHotCategorical": "use Categorical and nn.functional.one_hot",
            "MixtureSameFamily": "use mg.logsumexp(log_weights + components.log_prob(x), dim=-1)",
        }
    ),
)
