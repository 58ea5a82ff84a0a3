"""A study as its YAML file states it, and the parts that `run --only` names."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt
from relbench.submit import LEADERBOARD_TASKS

from rdl_pemix.errors import InputError, listed
from rdl_pemix.storage import Strict
from rdl_pemix.study.factors import Factors

PAPER_SEEDS = (1, 43, 15, 118, 222)
_PAPER_RATES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99)

_DISTINCT = AfterValidator(lambda values: list(dict.fromkeys(values)))
_MethodOptions = Annotated[
    dict[str, dict[str, Any]],
    BeforeValidator(lambda v: {name: {} for name in v} if isinstance(v, list | tuple) else v),
]
_Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1), _DISTINCT]


class Experiment(Strict):
    """Methods on one graph, over missing rates and seeds."""

    data: str
    mechanism: str | None = None  # without one, only the data's own gaps
    rates: list[float] = Field(default=list(_PAPER_RATES), min_length=1)
    seeds: _Seeds = list(PAPER_SEEDS)
    methods: _MethodOptions = {}
    settings: dict[str, Any] = {}  # for every method, unless its own entry differs
    tune: bool = False
    diagnose: bool = False
    window: PositiveInt | None = None
    horizon: PositiveInt | None = None
    standardise: bool | None = None


class Imputation(Strict):
    """Imputers on one graph, over mechanisms and missing rates."""

    data: str
    imputers: Annotated[list[str], _DISTINCT]  # none, for the graph's homophily alone
    mechanisms: Annotated[list[str], _DISTINCT] = [
        "mcar",
        "a-mar",
        "a-mnar",
        "s-mar",
        "n-mar",
        "n-mnar",
    ]
    rates: Annotated[list[float], _DISTINCT] = [0.2, 0.5, 0.8]
    repeats: PositiveInt = 8
    strength: float = 1.0
    hops: PositiveInt = 1
    steps: PositiveInt | None = None  # for ot-tab and griot, instead of 2,000 and 4,000


class _Training(Strict):
    preset: str = "default"
    settings: dict[str, Any] = {}
    tune: int = 0  # trials for each method and condition


class Grid(_Training):
    """One `compare`."""

    dataset: str
    task: str
    methods: list[Any] | dict[str, Any] | None = None  # as `line_up` takes them
    encoders: list[str] = []
    backbones: list[str] = []
    baseline: str | None = None
    seeds: int = Field(3, ge=1, le=1000)
    inject: list[str] = Field(["none"], min_length=1)
    outage: list[str] = []
    score: Literal["frozen", "rolling"] | None = None  # by default, the protocol trained for
    column_types: dict[str, str] = {}
    keep: list[str] = []

    @property
    def factors(self) -> Factors:
        return Factors(self.encoders, self.backbones)


class Board(_Training):
    """One method on the tasks of one of RelBench's leaderboards."""

    board: Literal["classification", "regression", "recommendation"]
    method: str | dict[str, Any] | None = None  # by default, the preset's


class Study(Strict):
    """A whole study file."""

    format_version: Literal[1] = 1
    title: str
    experiments: list[Experiment] = []
    imputations: list[Imputation] = []
    comparisons: list[Grid] = []
    boards: list[Board] = []


def is_chosen(name: str, only: Collection[str]) -> bool:
    """Whether `only` is empty, or holds this DATASET/TASK or one of its halves."""
    return not only or any(alias in only for alias in (name, *name.rsplit("/", 1)))


def narrowed(study: Study, only: Sequence[str]) -> Study:
    """The `study` without what `only` leaves out. A board stays if any of its tasks is chosen."""
    by_field: dict[str, list[tuple[object, Sequence[str]]]] = {
        "experiments": [(entry, [entry.data]) for entry in study.experiments],
        "imputations": [(entry, [entry.data]) for entry in study.imputations],
        "comparisons": [(entry, [f"{entry.dataset}/{entry.task}"]) for entry in study.comparisons],
        "boards": [(entry, LEADERBOARD_TASKS[entry.board]) for entry in study.boards],
    }
    known = dict.fromkeys(
        name for entries in by_field.values() for _, names in entries for name in names
    )
    for asked in only:
        if not any(is_chosen(name, [asked]) for name in known):
            raise InputError(
                f"--only: the study has no task or data set {asked!r}. Choose from: "
                f"{listed(known)}."
            )
    kept = {
        field: [entry for entry, names in entries if any(is_chosen(name, only) for name in names)]
        for field, entries in by_field.items()
    }
    return study.model_copy(update=kept)
