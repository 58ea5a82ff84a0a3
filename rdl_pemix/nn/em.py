"""Expectation-maximisation for a Mixture, on the observed cells alone."""

import torch
from torch import Tensor

from rdl_pemix.nn.mixture import Mixture, gaussian_terms

_PRIOR_ROWS = 1.0  # each component also sees this many average rows, so none is ever empty


@torch.no_grad()
def fit_em(
    mixture: Mixture, numbers: Tensor, codes: Tensor, starts: int = 3, iterations: int = 40
) -> None:
    """Set `mixture` to the likeliest of several seeded starts. Numbers should be standardised."""
    if not len(numbers):
        return
    terms, generator = gaussian_terms(numbers), torch.Generator().manual_seed(0)
    best, best_state = -torch.inf, mixture.state_dict()
    for _ in range(starts):
        responsibilities = _random_start(mixture, numbers, codes, generator)
        likelihood = -torch.inf
        for _ in range(iterations):
            maximise(mixture, terms, codes, responsibilities)
            joint = mixture.log_joint(terms, codes)
            responsibilities = joint.softmax(1)
            previous, likelihood = likelihood, joint.logsumexp(1).mean().item()
            if abs(likelihood - previous) < 1e-3:
                break
        if likelihood > best:
            best, best_state = likelihood, {k: v.clone() for k, v in mixture.state_dict().items()}
    mixture.load_state_dict(best_state)


def _random_start(
    mixture: Mixture, numbers: Tensor, codes: Tensor, generator: torch.Generator
) -> Tensor:
    """Assign rows to k-means++ centres. A differing category counts as two variances."""
    filled = numbers.nan_to_num().double().clamp(-3, 3)
    distances: list[Tensor] = []
    chance = torch.ones(len(filled), dtype=torch.float64)
    for _ in range(len(mixture.logits)):
        draw = torch.rand(1, generator=generator, dtype=torch.float64) * chance.sum()
        centre = torch.searchsorted(chance.cumsum(0), draw).clamp(max=len(filled) - 1)
        distances.append(
            (filled - filled[centre]).square().sum(1) + 2 * (codes != codes[centre]).sum(1)
        )
        chance = torch.stack(distances).amin(0) + 1e-9
    return (-torch.stack(distances, 1)).softmax(1)


@torch.no_grad()
def maximise(mixture: Mixture, terms: Tensor, codes: Tensor, responsibilities: Tensor) -> None:
    """One M-step. Each column's factor is estimated from the rows that observe it."""
    weights = responsibilities.double().T  # [K, rows]
    mixture.logits.copy_((weights.sum(1) + _PRIOR_ROWS).log())

    squares, sums, counts = (weights @ terms).tensor_split(3, 1)
    means = sums / (counts + _PRIOR_ROWS)
    variances = (squares + _PRIOR_ROWS) / (counts + _PRIOR_ROWS) - means**2
    mixture.means.copy_(means)
    # The part above the floor stays large enough for gradients to move it.
    excess = (variances - mixture.min_variance).clamp(min=max(mixture.min_variance / 10, 1e-6))
    mixture.log_variances.copy_(excess.log())

    tables = []
    for column, size in zip(codes.T, mixture.categories, strict=True):
        seen = weights.new_zeros(size + 1, len(weights)).index_add_(0, column + 1, weights.T)[1:].T
        overall = seen.sum(0) + 0.1
        seen = seen + _PRIOR_ROWS * overall / overall.sum()
        tables.append((seen / seen.sum(1, keepdim=True)).log())
    if tables:
        mixture.category_logits.copy_(torch.cat(tables, 1))
