"""The number of principal components by Minka's "Automatic choice of dimensionality for PCA" (2000)."""

import numpy as np
from scipy.special import gammaln


def most_probable_rank(variances: np.ndarray, n: int) -> int:
    """The k that maximises Laplace's approximation to the evidence, given all d variances in falling order."""
    d, rank = len(variances), np.count_nonzero(variances)
    if rank < d or d == 1:  # Without noise, the evidence for the exact rank is unbounded.
        return int(rank)
    variances, k = variances.astype(float), np.arange(1, d)
    kept = np.log(variances[:-1]).cumsum()
    noise = variances[::-1].cumsum()[::-1][1:] / (d - k)
    angles = d * k - k * (k + 1) / 2  # the dimension of the manifold of k orthonormal vectors

    def log_above_diagonal(matrix: np.ndarray, offset: int) -> np.ndarray:
        return np.triu(np.log(np.maximum(matrix, np.finfo(float).tiny)), offset)

    # The Hessian's determinant is the product of n (λᵢ - λⱼ)(1/λ̃ⱼ - 1/λ̃ᵢ) over i ≤ k and j > i,
    # where λ̃ⱼ is λⱼ up to k and the noise's variance after it.
    gaps = log_above_diagonal(variances[:, None] - variances, 1)
    among_kept = gaps.sum(0).cumsum()[:-1] - (k - 1) * kept
    against_noise = (d - k) * log_above_diagonal(1 / noise - 1 / variances[:-1, None], 0).sum(0)
    log_determinant = angles * np.log(n) + gaps.sum(1).cumsum()[:-1] + among_kept + against_noise

    log_prior = (gammaln((d - k + 1) / 2) - (d - k + 1) / 2 * np.log(np.pi) - np.log(2)).cumsum()
    log_likelihood = -n / 2 * (kept + (d - k) * np.log(noise))
    log_volume = ((angles + k) * np.log(2 * np.pi) - log_determinant - k * np.log(n)) / 2
    return int(k[np.argmax(log_prior + log_likelihood + log_volume)])
