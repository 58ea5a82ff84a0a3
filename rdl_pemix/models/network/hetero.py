"""A database as PyG's HeteroData, for a user's own method."""

from functools import partial

import numpy as np
import torch
from torch_geometric.data import HeteroData

from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import (
    Queries,
    is_visible,
    parent_horizons,
    visible_parents,
)
from rdl_pemix.models.network.frames import frame_schema, make_frame, without_dates
from rdl_pemix.models.preprocessor import Preprocessor


def hetero_data(database: Database, preprocessor: Preprocessor, queries: Queries) -> HeteroData:
    """What `Examples.graph` returns. Edge types are named as RelBench names them."""
    schema = preprocessor.schema
    data = HeteroData()
    shown = _shown_rows(database, preprocessor, queries)
    horizon = queries.horizons.max()
    for name, spec in schema.tables.items():
        table = database.tables[name]
        rows = np.flatnonzero(shown[name])
        # One frame serves every time, so it cannot hold a date that some times may not see.
        columns = [c for c in spec.columns if not (c.late and schema.hides_future_dates)]
        text_model = preprocessor.settings.text_model
        frame = database.memo.get(
            ("own frame", name, preprocessor.key), partial(make_frame, table, columns, text_model)
        )[torch.from_numpy(rows)]
        dates = [c.known_from(table)[rows] for c in columns if c.kind == "timestamp"]
        if dates and schema.hides_future_dates:
            frame = without_dates(frame, torch.from_numpy(~is_visible(np.stack(dates, 1), horizon)))
        data[name].update(
            {
                "tf": frame,
                "col_stats": frame_schema(columns).statistics,
                "n_id": torch.from_numpy(rows),
                "time": torch.from_numpy(table.known_from[rows]),
                "num_nodes": len(rows),
            }
        )
    nodes = {name: np.where(mask, mask.cumsum() - 1, -1) for name, mask in shown.items()}
    for link in (x for x in database.links if {x.child, x.parent} <= nodes.keys()):
        pairs = np.stack([nodes[link.child], np.append(nodes[link.parent], -1)[link.parent_rows]])
        edges = torch.from_numpy(pairs[:, (pairs >= 0).all(0)])
        data[link.child, f"f2p_{link.column}", link.parent].edge_index = edges
        data[link.parent, f"rev_f2p_{link.column}", link.child].edge_index = edges.flip(0)
    entity = preprocessor.target.entity_table
    data[entity].example_index = torch.from_numpy(nodes[entity][queries.rows])
    data[entity].example_time = torch.tensor(queries.times)
    data[entity].example_horizon = torch.tensor(queries.horizons)
    return data


def _shown_rows(
    database: Database, preprocessor: Preprocessor, queries: Queries
) -> dict[str, np.ndarray]:
    """Those that the last horizon shows, with the examples' own rows and their parents."""
    target = preprocessor.target
    rows, times, horizons = queries
    shown = {
        name: is_visible(database.tables[name].known_from, horizons.max())
        for name in preprocessor.schema.tables
    }
    shown[target.entity_table][rows] = True
    limits = parent_horizons(times, horizons, target.autocomplete)
    for link in (x for x in database.links if x.child == target.entity_table):
        parents = visible_parents(database.tables[link.parent], link.parent_rows[rows], limits)
        shown[link.parent][parents[parents >= 0]] = True
    return shown
