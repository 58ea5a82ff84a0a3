"""Recognising a copy that `impute` filled, since most are no input for a forecast."""

import json
from contextlib import suppress
from pathlib import Path

from rdl_pemix.database.times import parse_moment
from rdl_pemix.errors import warn

IMPUTATION_RECORD = "imputation.json"
UNCERTAINTY, DRAWS = "uncertainty", "draws"  # folders beside that record


def record_folder(copy: Path) -> Path:
    """Where the record of a filled `copy` lies: in it, or beside it if it is a file."""
    return copy if copy.is_dir() else copy.with_name(f"{copy.name}.imputation")


def warn_if_filled_from_the_future(dataset: Path, val_time: int) -> None:
    """Warn unless the data set is no filled copy, or learnt nothing after `val_time` or a row."""
    if not (file := dataset / IMPUTATION_RECORD).is_file():
        return
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(file.read_bytes())
        cut = record["learnt_before"]
        if record["past_only"] and (cut is None or parse_moment(cut, str(file)) <= val_time):
            return
    warn(
        f"{dataset} was filled by `impute` from later rows too, so a model sees the future and its "
        "scores are too good. Train on the original, or on a copy from `impute --past-only`."
    )
