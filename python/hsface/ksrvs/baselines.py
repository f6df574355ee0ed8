"""The methods that the KSRVS paper compares with, reconstructed from short descriptions.

Each takes gallery rows (n, d), their class numbers (n,) and probes (q, d), and returns a class
number for each probe. KBSRM is `KSRVS` without virtual samples, so it is not here.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

import hsface_kernels as hk


def srmvs(gallery: Tensor, classes: Tensor, probes: Tensor, *, mu: float) -> Tensor:
    """Ridge over the whole gallery, which holds the noise copies; the least class residual."""
    weights = hk.ridge_solve(gallery.T, probes.T, mu)
    return _class_residuals(gallery, classes, probes, weights).argmin(dim=0)


def tptssr(gallery: Tensor, classes: Tensor, probes: Tensor, *, mu: float) -> Tensor:
    """Ridge over all; again over the half with the least |z - a_i x_i|; the least residual."""
    weights = hk.ridge_solve(gallery.T, probes.T, mu).T
    # |z - a_i x_i|^2, less the |z|^2 that they share.
    gaps = weights * (weights * gallery.square().sum(dim=1) - 2 * probes @ gallery.T)
    kept = gaps.topk(max(len(gallery) // 2, 1), largest=False, sorted=False).indices
    _, residuals = hk.represent(probes, gallery, kept, classes, mu)
    return classes[kept.gather(1, residuals.argmin(dim=1, keepdim=True))[:, 0]]


def feature_space(
    gallery: Tensor, classes: Tensor, probes: Tensor, *, mu: float, sigma: float
) -> Tensor:
    """a = (K + mu I)^-1 k_z, and the least |k_z - K_c a_c|.

    K is the Gaussian kernel of the raw values, whose width is `sigma` times the median distance
    between two gallery samples.
    """
    squares = hk.squared_distance(gallery, gallery)
    median = squares[torch.ones_like(squares, dtype=torch.bool).triu(1)].median().sqrt()
    width = sigma * float(median) if median > 0 else 1.0
    kernel = squares.div_(-2 * width**2).exp_()
    targets = hk.gaussian_kernel(probes, gallery, width)
    system = kernel.clone()
    system.diagonal().add_(mu)
    weights = torch.linalg.solve(system, targets.T)
    return _class_residuals(kernel, classes, targets, weights).argmin(dim=0)


def crc_rls(
    gallery: Tensor, classes: Tensor, probes: Tensor, *, mu: float, dimensions: int
) -> Tensor:
    """Unit vectors on the gallery's principal axes; ridge; the least |z - X_c a_c| / |a_c|."""
    _, spreads, axes = torch.linalg.svd(gallery - gallery.mean(dim=0), full_matrices=False)
    # Past the gallery's rank the axes are arbitrary.
    axes = axes[: min(dimensions, max(int((spreads > 1e-6 * spreads[0]).sum()), 1))]
    gallery, probes = normalize(gallery @ axes.T), normalize(probes @ axes.T)
    weights = hk.ridge_solve(gallery.T, probes.T, mu)
    residuals = _class_residuals(gallery, classes, probes, weights)
    return (residuals / _class_sums(weights.square(), classes)).argmin(dim=0)


def _class_residuals(gallery: Tensor, classes: Tensor, probes: Tensor, weights: Tensor) -> Tensor:
    """|z - X_c a_c|^2 as (classes, q), for weights (n, q); infinite for a class with no sample."""
    within = (gallery @ gallery.T).mul_(classes[:, None] == classes)
    changes = _class_sums(weights * (within @ weights - 2 * gallery @ probes.T), classes)
    changes[torch.bincount(classes) == 0] = torch.inf
    return changes + probes.square().sum(dim=1)


def _class_sums(values: Tensor, classes: Tensor) -> Tensor:
    return values.new_zeros(int(classes.max()) + 1, values.shape[1]).index_add_(0, classes, values)
