"""What sets an example apart from the usual ones, in its owner's words and units."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.context.engine import Context, turning_place
from rdl_pemix.context.feature import Feature, Window, span_name
from rdl_pemix.context.identities import RawCells
from rdl_pemix.context.records import RECORD_WORDS
from rdl_pemix.context.reductions import WINDOWS
from rdl_pemix.context.schema import path_name
from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import to_numbers
from rdl_pemix.data.names import singular
from rdl_pemix.data.paths import KeyPath
from rdl_pemix.data.times import DAY
from rdl_pemix.data.visibility import Queries, is_visible
from rdl_pemix.models.alterations import Cause
from rdl_pemix.models.examples import Examples
from rdl_pemix.report.scores import format_number

_Words = Callable[[int], str | None]  # for the example at a place; None if it is as usual

_LATEST = 10
_LONGEST = 40
_ALIKE = 0.2  # of the interquartile range
_TYPICAL_SHARE = 0.6  # a category that fewer have is not typical, even if it is the commonest
_OVERDUE = 1.5  # times an entity's usual pause


class Facts:
    """About some `examples`, each beside what is typical of the `usual` ones."""

    def __init__(self, examples: Examples, usual: Examples) -> None:
        queries = Queries(*map(np.concatenate, zip(examples.queries, usual.queries, strict=True)))
        self._both = Examples(examples.preprocessor, examples.source, queries, examples.past)
        self._parts = examples, usual
        self._count = len(examples)
        self._preprocessor = examples.preprocessor
        own_parents = self._preprocessor.target.autocomplete
        source = examples.source
        self._context = Context(source, RawCells(source), own_parents=own_parents, reused=True)
        self._words = cache(self._words_for)

    def about(
        self, place: int, cause: Cause, path: KeyPath | None, is_recency: bool | None
    ) -> str | None:
        """Of the example at that `place`, along a `path`. None if it is much like the others.

        `is_recency` says which side of a timing is meant, if only one is.
        """
        return self._words(cause, path, is_recency)(place)

    def _words_for(self, cause: Cause, path: KeyPath | None, is_recency: bool | None) -> _Words:
        if cause.kind == "season":  # which is the same for all
            return lambda _: None
        if cause.kind == "labels":
            return self._labels()
        if path is None:
            return lambda _: f"{cause.table}.{cause.column} of related rows"
        if cause.kind == "record":
            return self._record(path)
        if cause.kind == "timing" and (turning_place(path) or path.steps[-1].kind == "parent"):
            return self._reach(path)
        if cause.kind == "timing":
            return self._timing(path, is_recency)
        (column,) = (
            c for c in self._preprocessor.schema.columns[path.end] if c.name == cause.column
        )
        if not path.leads_to_many:
            return self._cell(path, column)
        return (
            self._mean(path, column) if column.kind == "numerical" else self._shares(path, column)
        )

    def _timing(self, path: KeyPath, is_recency: bool | None) -> _Words:
        window = Window(self._preprocessor.schema.window * WINDOWS[1])
        features = [Feature(path, None, "count"), Feature(path, None, "count", window)]
        features += [Feature(path, None, "recency"), Feature(path, None, "tenure")]
        ever, recent, *ages = self._context.read(features, self._both.queries).T
        silence, tenure = np.expm1(ages)
        many = self._rows(path)
        one = self._rows(path, singular)
        usual_ever, usual_recent, usual_silence = map(
            self._typical, (ever, recent, silence.round())
        )

        def words(place: int) -> str | None:
            if not ever[place] > 0:
                return None if is_recency else usual_ever.beside(0, f"no {one} yet")
            options = []
            if is_recency is not False:
                days = round(silence[place])
                span = f"{days:,} {'day' if days == 1 else 'days'}"
                pause = (tenure[place] - silence[place]) / max(ever[place] - 1, 1)
                is_long = days > max(_OVERDUE * pause, usual_silence.median, 2)
                if ever[place] > 2 and is_long:
                    return f"no {one} for {span}; usually every {_shown(float(f'{pause:.2g}'))}"
                options.append((usual_silence, days, f"last {one} {span} ago"))
            if not is_recency:
                for usual, counts, when in (
                    (usual_recent, recent, f"in the {window}"),
                    (usual_ever, ever, "in all"),
                ):
                    rows = one if counts[place] == 1 else many
                    options.append((usual, counts[place], f"{counts[place]:,.0f} {rows} {when}"))
            usual, value, text = max(options, key=lambda option: option[0].oddness(option[1]))
            return usual.beside(value, text)

        return words

    def _reach(self, path: KeyPath) -> _Words:
        """How many other parents its events lead to, or how many events those have."""
        is_onward = bool(turning_place(path))
        feature = Feature(path, None, "count" if is_onward else "distinct")
        counts = self._context.read([feature], self._both.queries)[:, 0]
        counts = (counts if is_onward else np.expm1(counts)).round()
        usual = self._typical(counts)
        rows = f"{self._rows(path)}, on average" if is_onward else f"different {self._rows(path)}"
        return lambda place: (
            None
            if np.isnan(counts[place])
            else usual.beside(counts[place], f"{counts[place]:,.0f} {rows}")
        )

    def _record(self, path: KeyPath) -> _Words:
        preprocessor = self._preprocessor
        name = preprocessor.target.target_col
        shared = path.end if path.leads_to_many else singular(path.end)
        whose = f"the same {shared}{self._role(path)}"
        read = [f for f in preprocessor.track_records if f[:2] == (path, None)]
        feature = min(read, key=lambda feature: list(RECORD_WORDS).index(feature.reduction))
        column = preprocessor.example_features.index(feature)
        values = np.concatenate([part.history()[:, column] for part in self._parts]).astype(float)
        usual = self._typical(values)

        def words(place: int) -> str | None:
            if np.isnan(values[place]) or usual.oddness(values[place]) <= _ALIKE:
                return None
            is_high = values[place] > np.nan_to_num(usual.median)
            if feature.part is None:
                return f"{'many' if is_high else 'few'} earlier cases with {whose}"
            value = preprocessor.task_type.feature_names()[feature.part]
            return f"{name}{value} has run {'high' if is_high else 'low'} with {whose}"

        return words

    def _mean(self, path: KeyPath, column: Column) -> _Words:
        features = [Feature(path, column.name, "mean", Window(moments=n)) for n in (_LATEST, 1)]
        features.append(Feature(path, None, "count"))
        means, lasts, counts = self._context.read(features, self._both.queries).T
        usual, usual_last = self._typical(means), self._typical(lasts)
        name = f"{column.name} of {self._rows(path)}"

        def words(place: int) -> str | None:
            if np.isnan(means[place]):
                return usual.beside(np.nan, f"{name} is missing") if counts[place] > 0 else None
            text = f"{name} averages {_shown(means[place])} lately"
            if np.isnan(lasts[place]) or lasts[place] == means[place]:
                return usual.beside(means[place], text)
            last = f"was last {_shown(lasts[place])}"
            return usual.beside(means[place], f"{text}, and {last}") or usual_last.beside(
                lasts[place], f"{name} {last}"
            )

        return words

    def _shares(self, path: KeyPath, column: Column) -> _Words:
        """Of the category whose share of the rows is furthest from the usual one."""
        features = {
            place: feature
            for place, feature in enumerate(self._preprocessor.aggregates)
            if feature[:2] == (path, column.name)
            and feature.part is not None
            and feature.window.seconds != 0
        }
        if not features or not column.vocabulary:
            return lambda _: None
        shares = np.concatenate([part.history()[:, list(features)] for part in self._parts])
        usual = [self._typical(100 * values.astype(float)) for values in shares.T]

        def words(place: int) -> str | None:
            percents = 100 * shares[place].astype(float)
            best = int(
                np.argmax(
                    [u.oddness(p) if p == p else 0 for u, p in zip(usual, percents, strict=True)]
                )
            )
            feature = list(features.values())[best]
            is_recent = feature.window != Window() or feature.reduction != "share"
            rows = f"{'recent ' * is_recent}{self._rows(path)}"
            text = f"{percents[best]:.0f}% of {rows} have {column.name_of(feature.part or 0)}"
            return (
                None if np.isnan(percents[best]) else usual[best].beside(percents[best], text, "%")
            )

        return words

    def _cell(self, path: KeyPath, column: Column) -> _Words:
        table = self._both.source.tables[path.end]
        queries = self._context.follow(path, self._both.queries)
        rows = queries.rows
        is_hidden = rows < 0
        if column.kind == "timestamp" and self._preprocessor.schema.hides_future_dates:
            is_hidden |= ~is_visible(column.known_from(table)[rows], queries.horizons)
        cells = table.column(column.name).take(pa.array(rows, mask=is_hidden))
        name = f"{singular(table.name)}'s {column.name}" if path.steps else column.name
        if column.kind == "numerical" or column.in_advance:
            numbers = column.encode(cells, name) if column.in_advance else to_numbers(cells, name)
            if column.in_advance:
                numbers = ((numbers - self._both.queries.times) / DAY).round()
                name = f"days until {name}"
            usual = self._typical(numbers)
            return lambda place: usual.beside(numbers[place], f"{name} is {_shown(numbers[place])}")
        texts = pd.Series(list(map(_shown, cells.to_pylist())))
        shares = texts[self._count :].value_counts(normalize=True)
        typical = shares.index[0] if shares.iloc[0] > _TYPICAL_SHARE else None

        def words(place: int) -> str | None:
            text = f"{name} is {texts[place]}"
            if texts[place] == typical or column.kind != "categorical":
                return None if texts[place] == typical else text
            share = f"as for {shares.get(texts[place], 0):.0%}"
            return f"{text} ({f'typical: {typical}' if typical else share})"

        return words

    def _labels(self) -> _Words:
        preprocessor = self._preprocessor
        query = preprocessor.schema.label_query
        name = preprocessor.target.target_col
        if query is None or preprocessor.task_type.width > 1 or preprocessor.target.item_table:
            return lambda _: f"earlier values of {name}"
        past = np.ma.masked_invalid(
            np.concatenate([p.lagged(query).own[:, :-1, 0] for p in self._parts])
        )
        means = past.mean(1).filled(np.nan)
        span = span_name(preprocessor.schema.window)
        phrase = query.manifest.forecast and query.manifest.forecast.label_words
        if preprocessor.task_type.is_number:
            start, unit, end = f"{phrase or name} has averaged", "", f"for each {span}"
        else:
            start, unit, end = f"{phrase or name} in", "%", f"of its earlier periods of {span}"
            means = (100 * means).round()
        usual = self._typical(means)

        def words(place: int) -> str | None:
            text = f"{start} {_shown(means[place])}{unit} {end}"
            if np.isnan(means[place]):
                text = f"no earlier period of {span} to go by"
            return usual.beside(means[place], text, unit)

        return words

    def _rows(self, path: KeyPath, form: Callable[[str], str] = str) -> str:
        """Such as "orders of its latest order's product", with their table's name in a `form`."""
        *_, rows = path_name(path, self._preprocessor.schema.links).split(" > ")
        key = self._role(path) if path.steps[-1].kind == "parent" else rows.removeprefix(path.end)
        rows = form(path.end) + key
        owners = ""
        is_plural = False
        for place, step in enumerate(path.steps[:-1], 1):
            owners += owners and ("' " if is_plural else "'s ")
            is_plural |= step.kind == "all"
            owners += "latest " * (step.kind == "nearest")
            owners += step.table if is_plural else singular(step.table)
            owners += self._role(path.split(place)[0])
        return " of its ".join(filter(None, [rows, owners]))

    def _role(self, path: KeyPath) -> str:
        """The key of a path's last step, in brackets, if the two tables' names leave it open."""
        step = path.steps[-1]
        ends = {path.but_last.end, path.end}
        keys = [link for link in self._preprocessor.schema.links if {link[0], link[2]} == ends]
        return f" ({step.key})" if len(keys) > 1 or len(ends) == 1 else ""

    def _typical(self, values: np.ndarray) -> "_Typical":
        return _Typical(values[self._count :])


class _Typical:
    """The median of some `values`, or NaN if most are missing, and what counts as near it."""

    def __init__(self, values: np.ndarray) -> None:
        known = values[~np.isnan(values)]
        self.median = np.median(known) if 2 * len(known) >= len(values) > 0 else np.nan
        self._spread = np.ptp(np.quantile(known, [0.25, 0.75])) if len(known) else 0.0

    def oddness(self, value: float) -> float:
        """How far a `value` is from it, in interquartile ranges."""
        if np.isnan(value) or np.isnan(self.median):
            return float(np.isnan(value) != np.isnan(self.median))
        return abs(value - self.median) / (self._spread or 1e-9)

    def beside(self, value: float, text: str, unit: str = "") -> str | None:
        """The `text` about a `value`, with the typical one. None if they hardly differ."""
        typical = _shown(np.round(self.median) if unit else self.median)
        if self.oddness(value) <= _ALIKE or _shown(value) == typical:
            return None
        return f"{text} (typical: {typical}{unit})"


def _shown(value: Any) -> str:
    """
    >>> [_shown(v) for v in (None, 2019.0, 1234567.8, 0.01234, "a")]
    ['missing', '2019', '1234568', '0.0123', "'a'"]
    """
    if value is None or value != value:
        return "missing"
    if isinstance(value, float | np.floating):
        return format_number(float(value))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    text = str(value) if len(str(value)) <= _LONGEST else f"{str(value)[:_LONGEST]}…"
    return repr(text) if isinstance(value, str) else text
