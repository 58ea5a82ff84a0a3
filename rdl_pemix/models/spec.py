"""Everything about a trained model that is not an array. Saved as model.json."""

from typing import Any

from rdl_pemix.data.manifests import Strict, TaskManifest
from rdl_pemix.features.schema import Feature, Schema
from rdl_pemix.missingness.drift import Watch
from rdl_pemix.models.calibration import Calibration, ConformalIntervals
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import Settings
from rdl_pemix.tasks.labels import Target
from rdl_pemix.tasks.metrics import Metric
from rdl_pemix.tasks.population import Activity
from rdl_pemix.tasks.task_types import Output

FORMAT_VERSION = 3


class Result(Strict):
    """One run's scores and costs. A test score is None where the labels allow none."""

    dataset: str
    task: str
    method: str
    preset: str
    seed: int
    metric: Metric
    protocol: str  # of validation
    val: float
    test_frozen: float | None
    test_rolling: float | None
    nmae: dict[str, float | None] | None  # the three scores over the training labels' deviation
    settings: dict[str, Any]  # those that differ from the preset, and the method's own options
    best_epoch: int
    val_by_epoch: list[float]
    prepare_s: float
    train_epoch_s: float
    peak_rss_mb: int
    column_types: dict[str, dict[str, str]]
    lost_columns: list[str] = []
    position_share: dict[str, float] | None = None
    injection: str | None = None
    injected_share: dict[str, float | None] | None = None
    timeless: bool = False  # the task has no time, so the two protocols are one
    weights: dict[str, float] | None = None  # of a blend's parts
    baselines: dict[str, dict[str, float | None]] = {}  # by name, their val and test_rolling
    final: str | None = None  # the time of the last label, if it was refitted on all after scoring


class ModelSpec(Strict):
    format_version: int = FORMAT_VERSION
    method: str
    options: dict[str, Any] = {}  # see `Method.options`
    settings: Settings
    task: str  # a name in the data set, or a folder
    definition: TaskManifest | None = None  # of that task; formats 1 and 2 had none
    split_times: tuple[int, int] | None = None  # of the data set that it was trained on
    target: Target
    database: Schema
    output: Output
    class_source: tuple[str, str] | None = None  # the table and column of concealed classes
    features: list[Feature] = []  # for readers; they follow from the fields above
    label_time: int | None = None  # one of the times that the model was validated at
    label_tables: list[str] = []  # the dated tables that its labels came from
    activity: Activity | None = None  # who was labelled
    entity_where: list[str] = []  # the conditions that they met
    sql: str | None = None  # that its labels came from
    pauses: dict[str, int] = {}  # each dated table's longest time without a row, in seconds
    watches: list[Watch] | None = None  # format 1 had none
    calibration: Calibration | None = None
    errors: ConformalIntervals | None = None
    data_until: int | None = None  # the last event in the database that it was trained on
    last_label: int | None = None  # the time of the last one that it learned from
    result: Result | None = None
    first_fit: "ModelSpec | None" = None  # of a final model: the fit that was scored

    @property
    def basis(self) -> Preprocessor:
        return Preprocessor(self.settings, self.target, self.database, self.output)
