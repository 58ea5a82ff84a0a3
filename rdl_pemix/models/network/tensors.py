"""A database and its examples as tensors, and the rows and ages that a sampled block needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch_frame import TensorFrame

from rdl_pemix.context.positions import FittedPositions, place_rows
from rdl_pemix.context.schema import Schema
from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import is_visible
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.network.frames import Frame, make_frame, without_dates
from rdl_pemix.models.network.sampler import Block, Nodes, Sampler
from rdl_pemix.nn.encoders import with_positions
from rdl_pemix.nn.layers import round_rows


class TableInputs(NamedTuple):
    frame: TensorFrame  # the distinct rows
    ages: Tensor | None  # the distinct ages in seconds, for a dated table
    row_slots: dict[int, Tensor]  # for each depth: each node's index into `frame`
    age_slots: dict[int, Tensor]


class Positions:
    """Every row's position on a device."""

    def __init__(
        self, database: Database, fitted: dict[str, FittedPositions], sampler: Sampler
    ) -> None:
        self.fitted = fitted
        self._sampler = sampler
        self._placed = {
            name: torch.from_numpy(values).to(sampler.device)
            for name, values in place_rows(database, fitted).items()
        }

    def at(self, table: str, rows: Tensor, horizons: Tensor) -> Tensor:
        """Standardised positions as they were known before each horizon, or NaN."""
        positions = self._placed[table][rows]
        late = ~is_visible(self._sampler.known_from[table][rows], horizons)
        if late.any():
            positions[late] = self._mean_of_parents(table, rows[late], horizons[late])
        fitted = self.fitted[table]
        return (positions - positions.new_tensor(fitted.mean)) / positions.new_tensor(fitted.scale)

    def _mean_of_parents(self, table: str, rows: Tensor, horizons: Tensor) -> Tensor:
        """For a row that is not yet in the past: its placed position could come from its future."""
        known_positions = [torch.full_like(self._placed[table][rows], torch.nan)]
        for relation, parent_rows in self._sampler.parent_rows.items():
            parents = parent_rows[rows] if relation.target == table else None
            if parents is not None and (parents >= 0).any():
                known = is_visible(self._sampler.known_from[relation.source][parents], horizons)
                hidden = (~known | (parents < 0)).unsqueeze(1)
                known_positions.append(
                    self._placed[relation.source][parents].masked_fill(hidden, torch.nan)
                )
        return torch.stack(known_positions).nanmean(0)


@dataclass
class TensorGraph:
    frames: Mapping[str, Frame]
    sampler: Sampler
    positions: Positions | None = None
    dates: Mapping[str, Tensor] = field(default_factory=dict)  # when each date cell is known

    def inputs(self, block: Block) -> dict[str, TableInputs]:
        """What the row encoders read of each table that the block reaches."""
        return {
            table: self._table_inputs(table, levels, block)
            for table in self.frames
            if (
                levels := {
                    d: level[table] for d, level in enumerate(block.levels) if table in level
                }
            )
        }

    def _table_inputs(self, table: str, levels: dict[int, Nodes], block: Block) -> TableInputs:
        rows, queries = map(torch.cat, zip(*levels.values(), strict=True))
        known_from = self.sampler.known_from[table][rows]

        def by_depth(slots: Tensor) -> dict[int, Tensor]:
            return dict(
                zip(levels, slots.split([len(n.rows) for n in levels.values()]), strict=True)
            )

        # A row is encoded once, unless its position or dates depend on the time of asking. Such
        # nodes keep their own query; the others take the last, at which they are just as visible.
        count = len(block.times)
        settled = known_from
        dates = self.dates.get(table)
        if dates is not None:
            settled = settled.maximum(dates[rows].amax(1))
        asked = torch.where(is_visible(settled, block.horizons[queries]), count - 1, queries)
        keys, row_slots = (rows * count + asked).unique(return_inverse=True)
        keys = _padded(keys)
        distinct = keys // count
        horizons = block.horizons[keys % count]
        frame = self.frames[table][distinct]
        if dates is not None:
            frame = without_dates(frame, ~is_visible(dates[distinct], horizons.unsqueeze(1)))
        if self.positions is not None:
            frame = with_positions(frame, self.positions.at(table, distinct, horizons))
        if table not in self.sampler.dated:
            return TableInputs(frame, None, by_depth(row_slots), {})
        ages, age_slots = (
            (block.times[queries] - known_from).clamp(min=0).unique(return_inverse=True)
        )
        return TableInputs(frame, _padded(ages), by_depth(row_slots), by_depth(age_slots))


def graph_of(
    database: Database, schema: Schema, text_model: str | None, device: torch.device
) -> TensorGraph:
    """A database encoded with statistics that may have been fitted on an earlier state of it."""
    frames = {}
    dates = {}
    tables = database.tables

    def encode(name: str) -> Frame:
        return make_frame(tables[name], schema.tables[name].columns, text_model, device)

    for name, spec in schema.tables.items():
        table = tables[name]
        key = ("frame", name, spec.model_dump_json(), text_model, device)
        frames[name] = table.memo.get(key, partial(encode, name))
        columns = [c for c in spec.columns if c.kind == "timestamp"]
        if columns and schema.hides_future_dates:
            known_from = np.stack([column.known_from(table) for column in columns], 1)
            dates[name] = torch.from_numpy(known_from).to(device)
    sampler = database.memo.get(
        ("sampler", *schema.tables, device), lambda: Sampler(database, list(frames), device)
    )
    return TensorGraph(frames, sampler, dates=dates)


def _padded(values: Tensor) -> Tensor:
    """With the last one repeated up to a count that `products.linear` is fast for."""
    return torch.cat([values, values[-1:].expand(round_rows(len(values)) - len(values))])


@dataclass(frozen=True)
class Batch:
    rows: Tensor
    times: Tensor
    horizons: Tensor  # only rows known before these are visible
    aggregates: Tensor  # [examples, features]
    items: Tensor  # [examples, candidates] of a recommendation, padded with -1
    pairs: Tensor  # [examples, candidates, features]

    @classmethod
    def of(cls, examples: Examples, lose_columns: bool = False) -> Self:
        """With `lose_columns`, a number that held a NULL has no means, as in stock RDL."""
        history = examples.history()
        if lose_columns:
            preprocessor = examples.preprocessor
            history = history.copy()
            for place, feature in enumerate(preprocessor.aggregates):
                column = preprocessor.column_of(feature)
                if column and column.incomplete and feature.reduction == "mean":
                    history[:, place] = np.nan
        arrays = *examples.queries, history, *examples.candidate_items()
        return cls(*map(torch.from_numpy, arrays))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(*(part[index] for part in vars(self).values()))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(part.to(device) for part in vars(self).values()))
