"""What an audit's numbers mean, in plain sentences."""

import math
from collections.abc import Iterator
from typing import Any

from rdl_pemix.errors import listed
from rdl_pemix.report.audit import correlation

_LARGE_DRIFT = 0.1
_NOTABLE_CORRELATION = 0.1


def findings(audit: dict[str, Any]) -> list[str]:
    """The sentences that end the report of an `audit`."""
    return list(_sentences(audit))


def drifts(audit: dict[str, Any]) -> list[tuple[str, dict[str, float | None]]]:
    """Columns whose NULL share moves by a tenth or more between splits, and beyond chance."""
    drifting = []
    for name, table in audit["tables"].items():
        for column, counts in table["columns"].items():
            known = [
                (share, table["rows_by_split"][split])
                for split, share in counts["by_split"].items()
                if share is not None
            ]
            if known:
                low, low_rows = min(known)
                high, high_rows = max(known)
                noise = 0.5 * math.sqrt(1 / low_rows + 1 / high_rows)
                if high - low >= max(_LARGE_DRIFT, 3 * noise):
                    drifting.append((high - low, f"{name}.{column}", counts["by_split"]))
    return [(name, shares) for _, name, shares in sorted(drifting, key=lambda row: -row[0])]


def _sentences(audit: dict[str, Any]) -> Iterator[str]:
    tables = audit["tables"]
    columns = {f"{n}.{c}": v for n, t in tables.items() for c, v in t["columns"].items()}
    if not audit["nulls"]:
        later = sum(table["all_nulls"] for table in tables.values())
        yield (
            f"No cell is NULL up to the test cut, but {later:,} are in later rows."
            if later
            else "No cell is NULL."
        )
    else:
        incomplete = sum(bool(column["nulls"]) for column in columns.values())
        worst = max(tables, key=lambda name: tables[name]["nulls"])
        yield (
            f"{audit['null_share']:.2%} of cells are NULL, in {incomplete} of {len(columns)} "
            f"columns. {worst} holds {tables[worst]['nulls'] / audit['nulls']:.0%} of them."
        )
    if audit["stock_rdl_loses"]:
        yield (
            "Stock RDL loses a numeric column for every row once it meets a NULL there: "
            f"{listed(audit['stock_rdl_loses'])}. Every method here but rdl-stock keeps them."
        )
    empty = [
        f"{name}.{column}"
        for name, table in tables.items()
        for column, counts in table["columns"].items()
        if counts["all_nulls"] == table["all_rows"] > 0
    ]
    if empty:
        yield f"NULL in every row: {listed(empty)}."
    if late := [n for n, column in columns.items() if column["null_share"] == 1 and n not in empty]:
        yield f"Filled only after the test cut, so no model learns from them: {listed(late)}."
    disguised = [
        f"{row['table']}.{row['column']} ('{row['value']}' in {row['rows']:,} rows)"
        for row in audit["disguised"]
    ]
    if disguised:
        yield (
            f"Likely NULLs in disguise, not counted: {listed(disguised)}. "
            "An import reads them as NULL if its schema file lists them under nulls."
        )
    if decided := [f"{row['table']}.{row['column']}" for row in audit["does_not_apply"]]:
        yield (
            f"Another column decides where these are NULL, so NULL likely means 'does not apply': "
            f"{listed(decided)}. `impute` leaves those cells."
        )
    if drifting := drifts(audit):
        name, shares = drifting[0]
        example = ", ".join(f"{s:.0%} in {split}" for split, s in shares.items() if s is not None)
        yield (
            f"The NULL share drifts between the splits in {listed([n for n, _ in drifting])} "
            f"({name}: {example}). A model will meet other gaps than those it learnt from."
        )
    keys = {f"{k['table']}.{'+'.join(k['columns'])}": k for k in audit["foreign_keys"]}
    for field, text in (("dangling", "name no parent row"), ("nulls", "are NULL")):
        if broken := [f"{name} ({key[field]:,})" for name, key in keys.items() if key[field]]:
            yield f"Foreign keys that {text}, and so link nothing: {listed(broken)}."
    yield from _clustering(audit["clustering"], columns)
    if audit["task"]:
        yield _labels(audit["task"])


def _clustering(measured: list[dict[str, Any]], columns: dict[str, Any]) -> Iterator[str]:
    clustered = [row for row in measured if row["clustered"]]
    if clustered:
        names = dict.fromkeys(f"{row['table']}.{row['column']}" for row in clustered)
        # A handful of NULLs can give any ratio, so the example is a column with many.
        top = max(
            clustered,
            key=lambda row: (
                columns[f"{row['table']}.{row['column']}"]["nulls"] > 30,
                row["ratio"],
            ),
        )
        yield (
            f"NULLs cluster on the graph in {listed(names)}. Two rows of {top['table']} with one "
            f"parent in {top['parent']} both lack {top['column']} {top['ratio']:.2f} times as "
            "often as by chance, so a row's neighbours tend to lack what it lacks."
        )
    elif measured:
        yield "Rows that share a parent miss values together no more than by chance."


def _labels(task: dict[str, Any]) -> str:
    related = [
        f"{row['table']}.{row['column']} ({correlation(row)})"
        for row in task["columns"]
        if abs(row["correlation"]) >= max(_NOTABLE_CORRELATION, 3 / math.sqrt(row["entities"]))
    ]
    if not related:
        return f"No column's NULLs correlate clearly with the training labels of {task['name']}."
    return (
        f"Being NULL correlates with the training labels of {task['name']} in {listed(related)}. "
        "rdl-mim and rdl-pemix can use that; filling in the mean hides it."
    )
