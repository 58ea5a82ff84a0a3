"""Everything about a trained model but its estimator."""

from typing import Any

from rdl_pemix.data.manifests import TaskManifest
from rdl_pemix.missingness.feeds.search import TableProfile
from rdl_pemix.models.calibration import Calibration, ConformalIntervals
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.storage import Stored, Strict
from rdl_pemix.tasks.labels import Target
from rdl_pemix.tasks.population import Activity
from rdl_pemix.tasks.task_types import TaskType


class Result(Strict):
    """One run's scores and costs. A test score is None where the labels allow none."""

    dataset: str
    task: str
    method: str
    preset: str
    seed: int
    metric: str
    protocol: str  # of validation
    val: float
    test_frozen: float | None
    test_rolling: float | None
    test_period: list[str] | None = None  # the times of the first and the last test label
    nmae: dict[str, float | None] | None  # the three scores over the training labels' deviation
    settings: dict[str, Any]  # those that differ from the preset, and the method's own options
    best_epoch: int
    val_by_epoch: list[float]
    prepare_s: float
    train_epoch_s: float
    peak_rss_mb: int
    cpu_s: float | None = None  # of a run in a comparison: its features, fits and test
    column_types: dict[str, dict[str, str]]
    overwritten: list[str] = []  # the columns that were left out for that
    lost_columns: list[str] = []
    position_share: dict[str, float] | None = None
    injection: str | None = None
    injected_share: dict[str, float | None] | None = None
    timeless: bool = False  # the task has no time, so the two protocols are one
    weights: dict[str, float] | None = None  # of a blend's parts
    baselines: dict[str, dict[str, float | None]] = {}  # by name, their val and test_rolling
    loss: str | None = None  # what a regression aimed at
    refitted: bool = False  # whether the test was scored by a fit that had learnt validation too
    final: str | None = None  # the time of the last label, if it was refitted on all after scoring


class ModelSpec(Stored):
    method: str
    options: dict[str, Any] = {}  # see `Estimator.options`
    preprocessor: Preprocessor
    task: str  # a name in the data set, or a folder
    definition: TaskManifest | None = None  # of that task; formats 1 and 2 had none
    split_times: tuple[int, int] | None = None  # of the data set that it was trained on
    import_schema: dict[str, Any] | None = None  # likewise
    class_source: tuple[str, str] | None = None  # the table and column of concealed classes
    label_time: int | None = None  # one of the times that the model was validated at
    label_tables: list[str] = []  # the dated tables that its labels came from
    own_time: bool = False  # whether each row was asked about at its own time
    activity: Activity | None = None  # who was labelled
    entity_where: list[str] = []  # the conditions that they met
    remakes_labels: bool = False  # see `BoundTask`; earlier releases took them as stored
    sql: str | None = None  # that its labels came from
    profiles: dict[str, TableProfile] = {}  # of the tables that it reads
    calibration: Calibration | None = None
    intervals: ConformalIntervals | None = None
    data_until: int | None = None  # the last event in the database that it was trained on
    last_label: int | None = None  # the time of the last one that it learned from
    result: Result | None = None

    @property
    def target(self) -> Target:
        return self.preprocessor.target

    @property
    def task_type(self) -> TaskType:
        return self.preprocessor.task_type
