"""RelBench's manifests, read strictly: RelBench itself passes over a misspelt field."""

from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from rdl_pemix.errors import InputError, explain_invalid

MANIFEST = "manifest.yaml"


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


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


class TaskManifest(Strict):
    name: str
    kind: Literal["forecast", "autocomplete", "external"]
    task_type: Literal[
        "regression",
        "binary_classification",
        "multiclass_classification",
        "multilabel_classification",
        "recommendation",
    ]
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
    evaluator: str | None = None
    extra_files: list[str] = []
    metrics: Any = None  # written by older RelBench releases, and unused
    manifest_version: int = 1


Parsed = TypeVar("Parsed", bound=BaseModel)


def read_yaml(path: Path, form: type[Parsed], strict: bool = True) -> Parsed:
    """Parse a YAML file. Hosted files, which a user cannot mend, are read without `strict`."""
    try:
        content = yaml.safe_load(path.read_bytes())
        return form.model_validate(content, extra="forbid" if strict else "ignore")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise InputError(f"{path}: {explain_invalid(error)}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error


def write_yaml(path: Path, content: BaseModel) -> None:
    fields = content.model_dump(mode="json", exclude_defaults=True)
    fields["manifest_version"] = 1
    path.write_text(yaml.safe_dump(fields, sort_keys=False, allow_unicode=True), encoding="utf-8")
