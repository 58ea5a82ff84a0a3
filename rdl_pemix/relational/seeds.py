"""The rows that a network is asked about, with all that is computed for them in advance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rdl_pemix.database.labels import Labels, Target
from rdl_pemix.database.tables import Database
from rdl_pemix.database.times import NEVER
from rdl_pemix.relational.aggregates import Aggregator, Questions, past_label_events
from rdl_pemix.relational.candidates import Candidates
from rdl_pemix.relational.item_paths import in_time_order
from rdl_pemix.relational.output import Output
from rdl_pemix.relational.spec import Schema

_CHUNK = 200_000
_RECOMMENDATION_CHUNK = 30_000


@dataclass(frozen=True)
class Seeds:
    rows: Tensor
    times: Tensor
    horizons: Tensor  # only rows dated before these are visible
    unborn: Tensor  # the entity's own row is dated later, and must not be read
    aggregates: Tensor  # [seeds, features]
    items: Tensor  # [seeds, candidates] of a recommendation, padded with -1
    pairs: Tensor  # [seeds, candidates, features]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(*(part[index] for part in vars(self).values()))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(part.to(device) for part in vars(self).values()))


def ask(rows: np.ndarray, times: np.ndarray, until: int = NEVER) -> Questions:
    """Each question sees the rows dated before it, and up to `until`."""
    return Questions(rows, times, times.clip(max=until + 1))


class Seeder:
    def __init__(self, database: Database, schema: Schema, target: Target, output: Output) -> None:
        self._schema, self._output = schema, output
        self._born = database.tables[target.entity_table].time
        self._label_delay = 0 if target.autocomplete else schema.window
        self._aggregator = Aggregator(database, schema, target)
        self._candidates, self.chunk = None, _CHUNK
        if target.item_table:
            self._candidates = Candidates(database, schema, target.entity_table, target.item_table)
            self.chunk = _RECOMMENDATION_CHUNK

    def make(self, asked: Questions, past: Labels | None, lose_columns: bool) -> Seeds:
        """`past` holds the labels that may be read once their window has closed."""
        count, events, met = len(asked.rows), None, None
        if self._schema.past_labels:
            assert past is not None
            past = past.select(past.known)
            if self._candidates:
                sizes = [len(items) for items in past.values]
                closed = np.repeat(past.times + self._label_delay, sizes)
                met = in_time_order(
                    np.repeat(past.rows, sizes), np.concatenate(past.values), closed
                )
            else:
                events = past_label_events(
                    past, self._output.scaled(past.values), self._label_delay
                )
        items, pairs = np.empty((count, 0), np.int64), np.empty((count, 0, 0), np.float16)
        if self._candidates:
            items, pairs = self._candidates.compute(asked, met, self._schema.candidates)
        unborn = (
            np.zeros(count, bool) if self._born is None else self._born[asked.rows] > asked.times
        )
        aggregates = self._aggregator.compute(asked, events, lose_columns)
        return Seeds(*map(torch.from_numpy, (*asked, unborn, aggregates, items, pairs)))

    def chunks(self, asked: Questions, past: Labels | None, lose_columns: bool) -> Iterator[Seeds]:
        for start in range(0, len(asked.rows), self.chunk):
            part = Questions(*(column[start : start + self.chunk] for column in asked))
            yield self.make(part, past, lose_columns)
