"""Telling the user when the data to predict on are not like those that the model was trained on."""

from rdl_pemix.data.times import DAY, format_moment
from rdl_pemix.data.visibility import is_visible
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.missingness.drift import Drift, find_drift, stopped_tables
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.spec import ModelSpec

_WORDS = {
    "null": "is NULL in {now:.0%} of its last {rows:,} rows",
    "unseen": "has a value that training did not know in {now:.0%} of its last {rows:,} values",
    "shifted": "is outside its usual range in {now:.0%} of its last {rows:,} values",
}


def guard(spec: ModelSpec, examples: Examples, strict: bool) -> None:
    """Warn of each column that has drifted, or with `strict` refuse, and say what was filled."""
    database = examples.source
    horizon = int(examples.queries.horizons.max())
    schema = spec.preprocessor.schema
    drifts = find_drift(database, schema, horizon)
    filled = {
        (table, column): int(is_visible(database.tables[table].known_from[rows], horizon).sum())
        for (table, column), rows in examples.filled_rows().items()
    }
    lines = [_line(drift, filled.pop((drift.table, drift.column), 0)) for drift in drifts]
    lines += [
        f"{name} has no row after {format_moment(last)}, while other tables go on. In training its "
        f"longest pause was {spec.pauses[name] / DAY:.1f} days."
        for name, last in stopped_tables(database, schema, spec.pauses, horizon).items()
    ]
    if strict and lines:
        raise InputError(
            "\n".join(["The data have drifted since training, and --strict is set.", *lines])
        )
    for line in lines:
        warn(line)
    if others := [f"{count:,} in {t}.{c}" for (t, c), count in filled.items() if count]:
        warn(f"Filled NULLs that do not look native: {listed(others)}.")
    if not examples.preprocessor.repair and any(drift.kind == "null" for drift in drifts):
        warn("This model fills no lost cell. One trained with --method context-pemix does.")


def _line(drift: Drift, filled: int) -> str:
    state = _WORDS[drift.kind].format(now=drift.now, rows=drift.rows)
    fate = " It was not filled." if drift.kind == "null" else ""
    if filled:
        fate = f" {filled:,} of its cells were filled."
    return f"{drift.table}.{drift.column} {state}, against {drift.then:.0%} in training.{fate}"
