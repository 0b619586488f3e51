"""Standard errors, tests and intervals for the classifiers' coefficients, and a bootstrap for any model.

Softmax coefficients are stated as contrasts against a `reference` class, whose own column is zero.
"""

from jaxlin.inference._bootstrap import bootstrap
from jaxlin.inference._summary import Summary
from jaxlin.inference._wald import Wald, standard_errors, summary, wald

__all__ = ["Summary", "Wald", "bootstrap", "standard_errors", "summary", "wald"]
