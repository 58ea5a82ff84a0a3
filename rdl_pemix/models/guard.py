"""Before a model predicts: see what is broken, price it, and mend it or stop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rdl_pemix.data.times import ALWAYS, DAY, NEVER, format_moment, null_mask
from rdl_pemix.data.visibility import is_visible
from rdl_pemix.errors import InputError, gathered_warnings, listed, require_known, warn
from rdl_pemix.missingness.feeds.breaks import Break
from rdl_pemix.missingness.feeds.damage import damaged
from rdl_pemix.missingness.feeds.search import find_breaks, find_stops
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.model_input import ModelInput
from rdl_pemix.models.rehearsal import TOLERATED_RISE, Rehearsal, rehearse
from rdl_pemix.models.remedies import Fit, Patient
from rdl_pemix.report.feeds import price_in_words
from rdl_pemix.tasks.periods import events_end
from rdl_pemix.tasks.population import event_tables

_PROBED = 2000
_RELIED_ON = 0.25  # of the usual distance between two examples' predictions
_WORTH_REPLAYING = 0.1  # the same, for an old break beside a newer one


class Policy(NamedTuple):
    """The options of `predict` that say what to do about broken feeds."""

    strict: bool = False
    remedy: str = "auto"
    accept: bool = False
    max_age: float | None = None

    def check(self) -> None:
        require_known(self.remedy, ("auto", "none"), "remedy", "--remedy")
        if self.max_age is not None and not self.max_age >= 0:
            raise InputError(f"--max-age is a number of days, not {self.max_age}.")


@dataclass(frozen=True)
class Verdict:
    """How a `fit` is to answer for some examples, or the `refusal` that says why it must not."""

    fit: Fit
    policy: Policy
    breaks: Sequence[Break]
    rehearsal: Rehearsal | None = None
    remedy: str = "none"
    refusal: str | None = None

    def predict(self, examples: Examples) -> np.ndarray:
        if self.rehearsal:
            return self.rehearsal.predict(self.fit, examples, self.remedy)
        return self.fit.predict(self._as_read(examples))

    def as_mended(self, examples: Examples) -> Examples:
        """As the model reads them once all is undone that the remedy undoes."""
        if self.rehearsal and self.remedy != "none":
            return Patient(self.fit, examples, self.rehearsal.breaks).undone
        return self._as_read(examples)

    def hidden_since(self, examples: Examples) -> int | None:
        """From when rows were lost, or lost their keys, so that entities may only seem inactive.

        A break that ended before the days on which the `examples` are judged active hides no one.
        """
        activity = self.fit.spec.activity
        if activity is None:
            return None
        judged_from = int(examples.queries.times[0]) - activity.days * DAY
        tables = self.fit.database.tables
        return min(
            (
                each.since
                for each in (self.rehearsal.breaks if self.rehearsal else ())
                if each.until > judged_from
                and each.column not in tables[each.table].feature_columns
                and not each.is_exact
            ),
            default=None,
        )

    def as_json(self) -> dict[str, Any]:
        """Without a replay, the scores are those of training, or None where a break is unpriced."""
        result = self.fit.spec.result
        usual = result and (result.val if result.test_rolling is None else result.test_rolling)
        figures = {"usual_score": usual, "expected_score": None if self.breaks else usual}
        return {
            "findings": [each.as_json() for each in self.breaks],
            "remedy": self.remedy,
            "metric": self.fit.spec.task_type.metric.name,
            **(self.rehearsal.figures(self.remedy) if self.rehearsal else figures),
        }

    def announce(self, examples: Examples) -> None:
        """Raise the refusal, or else warn of each break, of its price and of what was filled."""
        lines = [each.in_words() for each in self.breaks]
        if self.refusal:
            raise InputError("\n".join([self.refusal, *lines]))
        for line in lines:
            warn(line)
        if self.rehearsal:
            warn(price_in_words(self.as_json()))
        if not self.rehearsal or not self.fit.can_be_mended:
            _say_what_is_filled(self._as_read(examples))

    def _as_read(self, examples: Examples) -> Examples:
        if self.policy.remedy == "auto":
            return examples
        return replace(examples, preprocessor=self.fit.plain)


def inspect(fit: Fit, data: ModelInput, examples: Examples, policy: Policy) -> Verdict:
    """On examples that are to be scored, for which breaks are only named, or refused if strict."""
    horizon = _horizon(fit, examples)
    if data.task.has_query:  # their labels may be broken too
        horizon = max(horizon, min(horizon + data.task.window, data.task.data_end))
    return _strictly(Verdict(fit, policy, _breaks(fit, data, horizon)))


def guard(
    fit: Fit,
    first_fit: Callable[[], Fit],
    data: ModelInput,
    examples: Examples,
    policy: Policy,
    at_now: bool,
) -> Verdict:
    """On examples that are to be predicted in earnest, `at_now` or at a time that was asked for.

    `first_fit` gives the one that has not learnt the latest labels.
    """
    horizon = _horizon(fit, examples)
    breaks = _breaks(fit, data, horizon)
    stops = _stops(fit, data, horizon) if at_now else []
    named = {each.name for each in breaks}
    verdict = _strictly(Verdict(fit, policy, breaks + [s for s in stops if s.name not in named]))
    if stale := _staleness(data, policy.max_age, time.time() if at_now else horizon):
        return replace(verdict, refusal=stale)
    if verdict.refusal or not breaks:
        return verdict

    # An old break would push the replay far back, so it takes part only if it matters.
    newest = max(each.since for each in breaks) - fit.plain.schema.window
    recent = [each for each in breaks if each.since >= newest and each.since != ALWAYS]
    older = [(each, _reliance(fit, examples, each)) for each in breaks if each not in recent]
    relied = [each for each, reliance in older if reliance > _RELIED_ON]
    replayable = recent + [
        each for each, reliance in older if reliance > _WORTH_REPLAYING and each.since != ALWAYS
    ]
    rehearsal = None
    obstacle = ""
    if recent and fit.spec.target.time_col:
        replay = partial(
            rehearse, first_fit(), data, horizon=horizon, mends=policy.remedy == "auto"
        )
        try:
            with gathered_warnings():  # what the task warns of is no news here
                rehearsal = replay(replayable) or (replay(recent) if replayable != recent else None)
        except InputError as error:
            obstacle = f" {error} If the task is elsewhere, pass it as --task."
    if rehearsal:
        verdict = replace(verdict, rehearsal=rehearsal, remedy=rehearsal.best_remedy())
    if policy.accept:
        return verdict
    way_out = "Mend the feed or, if the world has changed, train again or pass --accept."
    if not rehearsal:
        relied += (each for each in recent if _reliance(fit, examples, each) > _RELIED_ON)
    if unpriced := [each.name for each in relied if not rehearsal or each not in rehearsal.breaks]:
        return replace(
            verdict,
            refusal=f"The model relies on {listed(unpriced)}, and no whole history with labels is "
            f"left to show what the change costs.{obstacle} {way_out}",
        )
    if rehearsal and rehearsal.is_too_costly(verdict.remedy):
        names = listed([each.name for each in rehearsal.breaks])
        return replace(
            verdict,
            refusal=f"Broken feeds leave the error over {TOLERATED_RISE:.0%} above the usual: "
            f"{names}. {price_in_words(verdict.as_json())} {way_out}",
        )
    return verdict


def _horizon(fit: Fit, examples: Examples) -> int:
    reads_own_row = fit.spec.own_time or fit.spec.target.autocomplete
    return int(examples.queries.horizons.max()) + reads_own_row


def _breaks(fit: Fit, data: ModelInput, horizon: int) -> list[Break]:
    spec = fit.spec
    cut = spec.preprocessor.cut
    if not cut and spec.target.time_col:  # a model of an earlier release
        cut = spec.data_until or data.dataset.test_time
    return find_breaks(data.database, spec.preprocessor.schema, spec.profiles, cut, horizon)


def _stops(fit: Fit, data: ModelInput, horizon: int) -> list[Break]:
    """Unless other tables were as far ahead of the task's events in training."""
    spec = fit.spec
    schema = spec.preprocessor.schema
    tables = [data.database.tables[name] for name in schema.columns]
    dated = [t for t in tables if t.time is not None and (t.time < NEVER).any()]
    end = events_end(dated, data.dataset.written_at) + 1
    trained_until = spec.data_until or horizon
    lead = max(spec.preprocessor.cut - trained_until, 0)
    if end - horizon <= 2 * lead or (horizon <= trained_until + DAY and not lead):
        end = horizon
    return list(find_stops(data.database, schema, spec.profiles, horizon, end))


def _strictly(verdict: Verdict) -> Verdict:
    if not (verdict.policy.strict and verdict.breaks):
        return verdict
    return replace(verdict, refusal="Some feeds have changed since training, and --strict is set.")


def _staleness(data: ModelInput, max_age: float | None, now: float) -> str | None:
    """Why the task's events are too old, if they are."""
    if max_age is None:
        return None
    spec = data.spec
    tables = event_tables(data.whole, spec.target.entity_table, spec.label_tables)
    entities = data.whole.tables[spec.target.entity_table]
    if (spec.own_time or spec.target.autocomplete) and entities.time is not None:
        tables = [entities]
    if not tables:
        raise InputError("--max-age needs a table with a time, and this data set has none.")
    end = events_end(tables, data.dataset.written_at)
    if now - end <= max_age * DAY:
        return None
    return (
        f"The last row of {listed([table.name for table in tables])} is of {format_moment(end)}, "
        f"which is {(now - end) / DAY:,.1f} days old, and --max-age is {max_age:g}. Export again."
    )


def _reliance(fit: Fit, examples: Examples, broken: Break) -> float:
    """How far low and high values in the lost cells move the predictions, as a share of their
    spread. For rows and keys, the share that is lost since the break began."""
    preprocessor = fit.plain
    table = examples.source.tables[broken.table]
    column = next(
        (c for c in preprocessor.schema.columns[table.name] if c.name == broken.column), None
    )
    is_entity = table.name == fit.spec.target.entity_table
    if is_entity and broken.is_of_rows and broken.since != ALWAYS:
        return 0.0  # a new entity that is missing gets no prediction, and spoils no other
    if column is None:  # rows or a key
        horizon = int(examples.queries.horizons.max())
        lasted = (min(broken.until, horizon) - broken.since) / (horizon - broken.since)
        features = (f for f in preprocessor.features if not isinstance(f, str))
        is_read = any(
            table.name in (f.path.start, *(step.table for step in f.path.steps)) for f in features
        )
        return broken.share * lasted if is_read or not preprocessor.aggregates else 0.0
    if column.kind == "numerical":
        values = pa.array(column.numbers_of(np.array([-1, 1])))
    elif column.kind == "categorical":
        values = pa.array([*column.vocabulary, "", ""][:2])
    else:
        cells = table.column(column.name)
        values = cells.filter(~null_mask(cells))
        values = values[:: max(len(values) - 1, 1)]
    if len(values) < 2:
        return 1.0
    some = replace(examples.drawn(0, _PROBED), preprocessor=preprocessor)
    answers = []
    for place in range(2):
        stuck = replace(broken, kind="stuck", share=1.0, values=values[place : place + 1])
        answers.append(fit.predict(replace(some, source=damaged(some.source, [stuck], {}, 0))))
    moves = fit.spec.task_type.moves
    pooled = np.concatenate(answers)
    usual = moves(pooled, np.random.default_rng(0).permutation(pooled))[0].mean()
    return float(broken.share * moves(*answers)[0].mean() / (usual or 1))


def _say_what_is_filled(examples: Examples) -> None:
    horizon = int(examples.queries.horizons.max())
    counts = {
        f"{table}.{column}": is_visible(
            examples.source.tables[table].known_from[rows], horizon
        ).sum()
        for (table, column), rows in examples.filled_rows().items()
    }
    if filled := [f"{count:,} in {name}" for name, count in counts.items() if count]:
        warn(f"Filled NULLs that do not look native: {listed(filled)}.")
