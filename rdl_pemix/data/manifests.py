"""RelBench's manifests, read strictly: RelBench itself passes over a misspelt field."""

import hashlib
from collections import Counter
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, PositiveInt

from rdl_pemix.errors import InputError
from rdl_pemix.storage import Parsed, Strict, validated

SPLITS = ("train", "val", "test")
MANIFEST = "manifest.yaml"
IMPORT_RECORD = "import.json"
INJECTION_RECORD = "injection.json"
GIVEN_LABELS = "given-labels.parquet"  # in a task's folder, and named in its `extra_files`
RESTORED = "__restored__"  # a column that is true in deleted rows, which `import` made again
ORIGINAL = "__original"  # ends the name of a column that holds part of a row's original key


class TableManifest(Strict):
    pkey: str | None = None
    time_col: str | None = None
    fkeys: dict[str, str] = {}


class DatasetManifest(Strict):
    name: str
    manifest_version: int = 1
    description: str | None = None
    val_timestamp: str | datetime | date
    test_timestamp: str | datetime | date
    tables: dict[str, TableManifest]


class Forecast(Strict):
    """What the SQL that `task` wrote was made from."""

    events: str
    keys: list[str]  # the foreign keys that lead from an event to its entity
    other_keys: list[list[str]] = []  # likewise for each further role, such as the away team's
    active_days: int | None = None
    label_words: str | None = None  # such as "no order", if the user gave the label no name
    adds_up: bool = False  # a sum or a count, whose predictions get added up and so must be means
    # Each table whose rows it dates, with its time column, and each foreign key that it follows.
    # None where an earlier release wrote SQL that they cannot be read back from.
    times: dict[str, str | None] | None = None
    links: list[tuple[str, str]] | None = None
    sql_sha256: str | None = None  # since the rest is not true of SQL that was edited


class TaskManifest(Strict):
    name: str
    kind: Literal["forecast", "autocomplete", "external"]
    task_type: str  # one of `TASK_TYPES`
    description: str | None = None
    entity_table: str | None = None
    entity_col: str | None = None
    target_col: str | None = None
    time_col: str | None = None
    src_entity_table: str | None = None
    src_entity_col: str | None = None
    dst_entity_table: str | None = None
    dst_entity_col: str | None = None
    eval_k: int | None = None
    timedelta: str | None = None
    num_eval_timestamps: PositiveInt = 1
    remove_columns: list[tuple[str, str]] = []
    sql: str | None = None
    entity_where: list[str] = []  # ours: the conditions on the entity that `sql` holds
    forecast: Forecast | None = None  # ours
    outcome: str | None = None  # ours: the SQL expression that labels each row at its own time
    days_given: bool = False  # ours: the timedelta of a user's own labels is no guess
    evaluator: str | None = None
    extra_files: list[str] = []
    metrics: Any = None  # written by older RelBench releases, and unused
    manifest_version: int = 1

    @property
    def hidden_columns(self) -> list[tuple[str, str]]:
        """Each table and column that would give the label away."""
        label = [(self.entity_table or "", self.target_col or "")]
        return [*self.remove_columns, *(label if self.kind == "autocomplete" else [])]

    @property
    def can_make_labels(self) -> bool:
        """Whether its labels can be made again, after an import has numbered the rows anew."""
        return self.labels_follow_from_tables or GIVEN_LABELS in self.extra_files

    @property
    def labels_follow_from_tables(self) -> bool:
        return bool(self.sql or self.outcome) or self.kind == "autocomplete"


def sql_digest(sql: str | None) -> str:
    return hashlib.sha256((sql or "").encode()).hexdigest()


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys, and drop the first silently."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise ValueError(f"{key!r} is given {count} times in one place. Merge them.")
        return node


def read_yaml(path: Path, form: type[Parsed], strict: bool = True) -> Parsed:
    """Parse a YAML file. Hosted files, which a user cannot mend, are read without `strict`."""
    try:
        content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    return validated(form, content, str(path), strict)


def write_yaml(path: Path, content: BaseModel) -> None:
    """Write a manifest to `path`, without the fields that have their default."""
    fields = content.model_dump(mode="json", exclude_defaults=True)
    fields["manifest_version"] = 1
    text = yaml.dump(fields, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True)
    path.write_text(text, encoding="utf-8")


class _BlockDumper(yaml.SafeDumper):
    """Keeps SQL readable, one line to a line."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
