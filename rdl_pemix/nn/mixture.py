"""A mixture with one independent factor for each column, which marginalises missing cells.

It is fitted by expectation-maximisation, on the observed cells alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rdl_pemix.nn.layers import gather_sum

_LOG_VARIANCE_LIMIT = 14.0
_PRIOR_ROWS = 1.0  # each component also sees this many average rows, so none is ever empty


class Mixture(nn.Module):
    """K components over Gaussian and categorical columns (Chialà et al., equation 12).

    Positions are Gaussian columns like any other. A missing number is NaN, a missing code -1.
    """

    offsets: Tensor

    def __init__(
        self,
        components: int,
        numbers: int,
        categories: Sequence[int],
        min_variance: float,
        legacy: bool = False,
    ) -> None:
        super().__init__()
        self.categories = list(categories)
        self.min_variance = min_variance
        self.legacy = legacy  # GCNmf's released likelihood, which lacks the log-variance term
        self.logits = nn.Parameter(torch.zeros(components))
        self.means = nn.Parameter(torch.zeros(components, numbers))
        self.log_variances = nn.Parameter(torch.zeros(components, numbers))
        self.category_logits = nn.Parameter(torch.zeros(components, sum(categories)))
        offsets = torch.tensor([0, *categories]).cumsum(0)[:-1]
        self.register_buffer("offsets", offsets, persistent=False)

    @property
    def variances(self) -> Tensor:
        limit = _LOG_VARIANCE_LIMIT
        return self.min_variance + self.log_variances.clamp(-limit, limit).exp()

    def category_log_probabilities(self) -> list[Tensor]:
        """One [K, categories] table for each categorical column."""
        if not self.categories:
            return []
        return [logits.log_softmax(1) for logits in self.category_logits.split(self.categories, 1)]

    def log_joint(self, terms: Tensor, codes: Tensor) -> Tensor:
        """[rows, K] float64 log p(component, observed cells), up to the Gaussians' 2π."""
        means = self.means.double()
        variances = self.variances.double()
        coefficients = [
            1 / variances,
            -2 * means / variances,
            means**2 / variances + (0 if self.legacy else variances.log()),
        ]
        joint = self.logits.double().log_softmax(0) - 0.5 * (terms @ torch.cat(coefficients, 1).T)
        if self.categories:
            table = torch.cat(self.category_log_probabilities(), 1).T.double()
            present = codes >= 0
            joint = joint + gather_sum(table, (codes + self.offsets)[present], present.sum(1))
        return joint

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """[rows, K] responsibilities."""
        return self.log_joint(_gaussian_terms(numbers), codes).softmax(1).to(self.logits.dtype)

    def moments(self, responsibilities: Tensor, columns: int) -> tuple[Tensor, Tensor]:
        """[rows, columns] posterior mean and standard deviation of the first Gaussian columns."""
        weights = responsibilities.double()
        means = self.means[:, :columns].double()
        mean = weights @ means
        variance = weights @ (self.variances[:, :columns] + means**2) - mean**2
        deviation = variance.clamp(min=1e-12).sqrt()
        return mean.to(responsibilities.dtype), deviation.to(responsibilities.dtype)


@torch.no_grad()
def fit_em(
    mixture: Mixture, numbers: Tensor, codes: Tensor, starts: int = 3, iterations: int = 40
) -> None:
    """Set `mixture` to the likeliest of several seeded starts. Numbers should be standardised."""
    if not len(numbers):
        return
    terms = _gaussian_terms(numbers)
    generator = torch.Generator().manual_seed(0)
    best_likelihood = -torch.inf
    best_state = mixture.state_dict()
    for _ in range(starts):
        responsibilities = _random_start(mixture, numbers, codes, generator)
        likelihood = -torch.inf
        for _ in range(iterations):
            _maximise(mixture, terms, codes, responsibilities)
            joint = mixture.log_joint(terms, codes)
            responsibilities = joint.softmax(1)
            previous = likelihood
            likelihood = joint.logsumexp(1).mean().item()
            if abs(likelihood - previous) < 1e-3:
                break
        if likelihood > best_likelihood:
            best_likelihood = likelihood
            best_state = {name: value.clone() for name, value in mixture.state_dict().items()}
    mixture.load_state_dict(best_state)


def _gaussian_terms(numbers: Tensor) -> Tensor:
    """Each cell's x², x and 1, or zeros if missing. Log-densities are linear in these.

    Float64 absorbs the cancellation that expanding the square brings.
    """
    x = numbers.nan_to_num().double()
    return torch.cat([x * x, x, (~numbers.isnan()).double()], 1)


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
def _maximise(mixture: Mixture, terms: Tensor, codes: Tensor, responsibilities: Tensor) -> None:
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
        by_code = weights.new_zeros(size + 1, len(weights)).index_add_(0, column + 1, weights.T)
        seen = by_code[1:].T  # the first row holds the missing codes
        overall = seen.sum(0) + 0.1
        seen = seen + _PRIOR_ROWS * overall / overall.sum()
        tables.append((seen / seen.sum(1, keepdim=True)).log())
    if tables:
        mixture.category_logits.copy_(torch.cat(tables, 1))
