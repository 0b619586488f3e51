"""The solver that logistic and softmax regression share.

Inside it, logits have shape (K, n) and coefficients `theta` have shape (K, d + 1), the last column being the
intercept. Logistic regression is the case K = 1. `solve.py` gives the overview.
"""
