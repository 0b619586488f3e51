"""Standard errors, tests and intervals for the classifiers' coefficients, and a bootstrap for any model.

Softmax coefficients are stated as contrasts against a `reference` class, whose own column is zero.
"""

from jaxlin.inference._bootstrap import bootstrap
from jaxlin.inference._effects import MarginalEffects, marginal_effects
from jaxlin.inference._likelihood import LikelihoodRatio, likelihood_ratio_test
from jaxlin.inference._summary import Summary, summary
from jaxlin.inference._wald import Wald, covariance, standard_errors, wald

__all__ = [
    "LikelihoodRatio",
    "MarginalEffects",
    "Summary",
    "Wald",
    "bootstrap",
    "covariance",
    "likelihood_ratio_test",
    "marginal_effects",
    "standard_errors",
    "summary",
    "wald",
]
