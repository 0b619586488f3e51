"""What predicted a vote for Dole in the 1996 American National Election Study?"""

import statsmodels.api as sm

from jaxlin import inference, logistic, plot

survey = sm.datasets.anes96.load_pandas().data
X, y = survey[["selfLR", "ClinLR", "DoleLR", "age", "educ", "income", "TVnews"]], survey["vote"]

params, _ = logistic.fit(X, y)
table = inference.summary(params, X, y)
print(table)

effects = inference.marginal_effects(params, X, y)
print(f"One step to the right in selfLR adds {effects.effects[0]:.3f} ± {effects.standard_errors[0]:.3f} to P(Dole).")
politics, _ = logistic.fit(X[["selfLR", "ClinLR", "DoleLR"]], y)
print(f"Do the other columns matter? p = {inference.likelihood_ratio_test(params, politics, X, y).p_value:.2g}")

plot.odds_ratios(table).figure.savefig("odds_ratios.png")
