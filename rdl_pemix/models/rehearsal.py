"""Replaying today's damage on a past period with known labels, to price it and to pick a remedy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rdl_pemix.data.times import ALWAYS, DAY, format_moment
from rdl_pemix.missingness.feeds.breaks import Break
from rdl_pemix.missingness.feeds.damage import damaged
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.model_input import ModelInput
from rdl_pemix.models.refit import Refit
from rdl_pemix.models.remedies import Fit, Patient
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import Metric

TOLERATED_RISE = 0.1  # of the error
_REPLAYS = 4, 12  # the fewest and the most
_WANTED_LABELS = 2000
_FEWEST_LABELS = 50
_MOST_LABELS = 4000  # of one replay
_SEARCHES = 4  # for times with labels, ever further back
_WEEK = 7 * DAY
_YEAR = 52 * _WEEK
_WORTH_IT = 0.9  # of the distance from the whole data's predictions that doing nothing leaves
_LEAST_GAIN = 0.025  # of the error; smaller ones in a replay did not hold on the day


class _Replay(NamedTuple):
    horizon: int  # that stands for today's
    labels: Labels


@dataclass(frozen=True)
class Rehearsal:
    """The predictions for some past `labels`: on the `whole` data, and under each remedy."""

    fit: Fit
    breaks: Sequence[Break]
    labels: Labels
    whole: np.ndarray
    answers: dict[str, np.ndarray]
    refit: Refit | None

    def best_remedy(self) -> str:
        """Of those that score as well as any, the one that comes nearest to the whole data."""
        task_type = self.fit.spec.task_type
        metric = task_type.criterion
        errors = {name: self._error(metric, answer) for name, answer in self.answers.items()}
        best = self.answers[min(errors, key=errors.__getitem__)]
        distances = {
            name: task_type.moves(answer, self.whole)[0].mean()
            for name, answer in self.answers.items()
            if not self._is_clearly_worse(metric, answer, best, 1)
        }
        nearest = min(distances, key=distances.__getitem__)
        if "undo" in distances and all(each.is_exact for each in self.breaks):
            return "undo"
        # A score of ranks is blind to a shifted level, so only a size of error can show this.
        if metric.sign < 0 and errors[nearest] > (1 - _LEAST_GAIN) * errors["none"]:
            return "none"
        unmended = task_type.moves(self.answers["none"], self.whole)[0].mean()
        is_free = not self._is_clearly_worse(metric, self.answers["none"], self.whole, 1)
        is_as_good = "none" in distances or is_free
        return "none" if is_as_good and distances[nearest] >= _WORTH_IT * unmended else nearest

    def is_too_costly(self, remedy: str) -> bool:
        """Whether the `remedy` clearly leaves the error too far above the usual."""
        metric = self.fit.spec.task_type.metric
        return self._is_clearly_worse(metric, self.answers[remedy], self.whole, 1 + TOLERATED_RISE)

    def figures(self, remedy: str) -> dict[str, Any]:
        """What it shows, as JSON values."""
        task_type = self.fit.spec.task_type
        metric = task_type.metric
        scores = {name: metric.score(self.labels, a) for name, a in self.answers.items()}
        usual_error = self._error(metric, self.whole)
        means = [None, None]
        if not (task_type.is_vector or task_type.top_k):
            means = [self.whole.mean(), self.answers[remedy].mean()]
        return {
            "usual_score": metric.score(self.labels, self.whole),
            "expected_score": scores[remedy],
            "expected_rise": self._error(metric, self.answers[remedy]) / (usual_error or 1) - 1,
            "usual_mean": means[0],
            "expected_mean": means[1],
            "scores": scores,
            "replay": {
                "labels": len(self.labels),
                "first": format_moment(self.labels.times.min()),
                "last": format_moment(self.labels.times.max()),
                "learnt": bool(self.labels.times.min() <= (self.fit.spec.last_label or ALWAYS)),
            },
        }

    def predict(self, fit: Fit, examples: Examples, remedy: str) -> np.ndarray:
        """Today's predictions by another `fit` of the same model, under a `remedy`."""
        patient = Patient(fit, examples, self.breaks)
        if remedy != "refit" or not self.refit:
            return patient.answers([remedy])[remedy]
        answers = patient.answers(patient.remedies())
        features = replace(patient.undone, preprocessor=self.fit.plain).matrix()
        is_whole = examples.queries.times < min(each.since for each in self.breaks)
        return np.where(is_whole, answers["none"], self.refit.predict(features, answers))

    def _error(self, metric: Metric, predictions: np.ndarray) -> float:
        return metric.error(metric.score(self.labels, predictions) or 0.0)

    def _is_clearly_worse(
        self, metric: Metric, one: np.ndarray, other: np.ndarray, times: float
    ) -> bool:
        """Whether the error of `one` passes so many `times` the `other`'s, by a standard error."""
        pulls = metric.influence(self.labels, one) - times * metric.influence(self.labels, other)
        gap = self._error(metric, one) - times * self._error(metric, other)
        return bool(gap > np.linalg.norm(pulls) + 1e-9)


def rehearse(
    fit: Fit, data: ModelInput, breaks: Sequence[Break], horizon: int, mends: bool
) -> Rehearsal | None:
    """Of the `breaks` before today's `horizon`, with every remedy if it `mends`.

    `fit` is the one that has learnt the fewest labels. None if too few precede the breaks.
    """
    spec = fit.spec
    since = min(each.since for each in breaks)
    delay = data.task.window if data.task.manifest.timedelta else 1
    unlearnt = (spec.last_label or data.task.val_time) + delay
    replays = _replays(data, unlearnt, since, horizon) or _replays(data, ALWAYS, since, horizon)
    if not replays:
        return None
    labels = reduce(Labels.followed_by, (replay.labels for replay in replays))
    examples = replace(data.examples(labels.rows, labels.times, "rolling"), preprocessor=fit.plain)
    whole = fit.predict(examples)
    if spec.task_type.metric.score(labels, whole) is None:
        return None
    turns = np.repeat(np.arange(len(replays)), [len(replay.labels) for replay in replays])
    can_refit = not (spec.task_type.is_vector or spec.task_type.top_k)
    parts = []
    features = []
    for turn, replay in enumerate(replays):
        moved = [each.moved(horizon, replay.horizon) for each in breaks]
        asked = {spec.target.entity_table: replay.labels.rows}
        source = damaged(examples.source, moved, asked, turn)
        some = replace(examples.only(turns == turn), source=source)
        patient = Patient(fit, some, moved, examples.source)
        parts.append(patient.answers(patient.remedies() if mends else ["none"]))
        if can_refit and len(parts[-1]) > 1 and not all(each.is_exact for each in breaks):
            features.append(patient.undone.matrix())
        del source, some, patient  # or two damaged databases would be held at once
    answers = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    refit = None
    if features:
        matrix = np.concatenate(features)
        # Each half is answered by what the other half taught.
        is_early = turns >= len(replays) / 2 if len(replays) > 1 else labels.rows % 2 == 0
        refitted = whole.copy()
        for half in is_early, ~is_early:
            taught = {name: answer[~half] for name, answer in answers.items()}
            refit = Refit(spec.task_type, matrix[~half], taught, whole[~half])
            tried = {name: answer[half] for name, answer in answers.items()}
            refitted[half] = refit.predict(matrix[half], tried)
        refit = Refit(spec.task_type, matrix, answers, whole)
        answers["refit"] = refitted
    return Rehearsal(fit, breaks, labels, whole, answers, refit)


def _replays(data: ModelInput, earliest: int, since: int, horizon: int) -> list[_Replay]:
    """The latest from `earliest` on whose labels were known by `since`. Empty if those are few."""
    search = _at_any_times if data.task.has_query else _among_stored
    rng = np.random.default_rng(0)
    replays = []
    total = 0
    for then, labels in islice(search(data, earliest, since, horizon), _REPLAYS[1]):
        some = np.sort(rng.permutation(len(labels))[:_MOST_LABELS])
        replays.append(_Replay(then, labels.select(some)))
        total += len(some)
        if len(replays) >= _REPLAYS[0] and total >= _WANTED_LABELS:
            break
    return replays if total >= _FEWEST_LABELS else []


def _at_any_times(data: ModelInput, earliest: int, since: int, horizon: int) -> Iterator[_Replay]:
    """In today's season or on its weekday, if there is room for enough of those. Else a window
    apart, or closer."""
    task = data.task
    window = task.window
    start = min(int(table.known_from.min()) for table in task.event_tables)
    earliest = max(earliest, start + window)
    cycles = [cycle for cycle in (_YEAR, _WEEK) if window < cycle]
    roomy = (cycle for cycle in cycles if since - window - earliest > _REPLAYS[0] * cycle)
    grid = next(roomy, int(np.gcd(window, DAY)))
    latest = horizon + (since - window - 1 - horizon) // grid * grid
    step = min(window, (latest - earliest) // (_REPLAYS[0] - 1))
    times = np.arange(latest, earliest - 1, -max(step // grid, 1) * grid)
    # The damage should have whole rows before it, as today's has.
    times = times[: max((times - start > horizon - since).sum(), 2)]
    for some in np.split(times, np.arange(1, _SEARCHES + 1) * _REPLAYS[1] // 2)[:-1]:
        if len(some):
            labels = task.labels_at(some[::-1])
            labels = labels.select(task.trainable(labels))
            yield from (
                _Replay(int(time), labels.select(labels.times == time))
                for time in some
                if time in labels.times
            )


def _among_stored(data: ModelInput, earliest: int, since: int, horizon: int) -> Iterator[_Replay]:
    """Each holds the labels of a stretch: as long as the breaks, if rows are asked about as they
    come."""
    task = data.task
    labels = task.every_label()
    delay = task.window if task.manifest.timedelta else 0
    labels = labels.select(task.trainable(labels) & (labels.times < since - delay))
    labels = labels.select(labels.times >= earliest)
    as_they_come = data.spec.own_time or task.target.autocomplete
    length = horizon - since if as_they_come else task.window // 4 + 1
    while len(labels):
        then = int(labels.times.max()) + 1
        yield _Replay(then, labels.select(labels.times >= then - length))
        labels = labels.select(labels.times < then - length)
