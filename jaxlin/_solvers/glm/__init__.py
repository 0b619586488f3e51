"""The classifiers' solver, for any `Family` on any `Design`. `solve` is the driver.

Coefficients are theta (L, d + 1): for each of L logits, the weights of the standardised columns and then the intercept.
"""
