"""A mixture with one independent factor for each column, which marginalises missing cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rdl_pemix.nn.gather import gather_sum

_LOG_VARIANCE_LIMIT = 14.0


def gaussian_terms(numbers: Tensor) -> Tensor:
    """Each cell's x², x and 1, or zeros if missing. Log-densities are linear in these.

    Float64 absorbs the cancellation that expanding the square brings.
    """
    x = numbers.nan_to_num().double()
    return torch.cat([x * x, x, (~numbers.isnan()).double()], 1)


class Mixture(nn.Module):
    """K components over Gaussian and categorical columns (Chiala et al., equation 12).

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
        return [part.log_softmax(1) for part in self.category_logits.split(self.categories, 1)]

    def log_joint(self, terms: Tensor, codes: Tensor) -> Tensor:
        """[rows, K] float64 log p(component, observed cells), up to the Gaussians' 2π."""
        means, variances = self.means.double(), self.variances.double()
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
        return self.log_joint(gaussian_terms(numbers), codes).softmax(1).to(self.logits.dtype)

    def moments(self, responsibilities: Tensor, columns: int) -> tuple[Tensor, Tensor]:
        """[rows, columns] posterior mean and standard deviation of the first Gaussian columns."""
        weights, means = responsibilities.double(), self.means[:, :columns].double()
        mean = weights @ means
        variance = weights @ (self.variances[:, :columns] + means**2) - mean**2
        deviation = variance.clamp(min=1e-12).sqrt()
        return mean.to(responsibilities.dtype), deviation.to(responsibilities.dtype)
