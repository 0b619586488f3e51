"""What predicted a vote for Dole in the 1996 American National Election Study?"""

import statsmodels.api as sm

from jaxlin import inference, logistic, plot

survey = sm.datasets.anes96.load_pandas().data
X, y = survey[["selfLR", "ClinLR", "DoleLR", "age", "educ", "income", "TVnews"]], survey["vote"]

params, _ = logistic.fit(X, y)
table = inference.summary(params, X, y)
print(table)
plot.odds_ratios(table).figure.savefig("odds_ratios.png")
