"""Our encoders inside a model that someone built with RelBench's own tools."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from relbench.base import Database as RelBenchDatabase
from relbench.modeling.nn import HeteroEncoder
from torch import Tensor, nn
from torch_frame import TensorFrame, stype
from torch_frame.data import MultiEmbeddingTensor
from torch_frame.nn import StypeWiseFeatureEncoder
from torch_geometric.data import HeteroData

from rdl_pemix.context.positions import fit_positions, place_rows
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.tables import Database, join_tables
from rdl_pemix.data.times import parse_moment
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.models.network.rows import fit_encoder, make_encoder
from rdl_pemix.nn.encoders import MeanFillEncoder, with_positions
from rdl_pemix.settings import ENCODER_OF, make_settings

_ENCODED_TYPES = ("numerical", "categorical", "multicategorical", "timestamp", "embedding")


def attach(
    model: nn.Module,
    data: HeteroData,
    db: RelBenchDatabase,
    cut: str | date,
    *,
    method: str = "rdl-pemix",
    components: int = 5,
    positions: int = 8,
) -> None:
    """Give every table model in `model`'s HeteroEncoder a NULL-aware encoder, in place.

    The existing weights stay. Call this before creating the optimiser, since it adds parameters.

    Args:
        model: A torch module that is or holds RelBench's `HeteroEncoder`.
        data: The graph that `make_pkey_fkey_graph` made from `db`. Its frames gain the positions.
        db: The RelBench `Database`.
        cut: Positions and the mixture are fitted on rows before this time, which is normally
            `dataset.val_timestamp`.
        method: "rdl-pemix", "rdl-gmm", "rdl-mim" or "rdl".
        components: How many the mixture has, for "rdl-pemix" and "rdl-gmm".
        positions: How many Laplacian positions a row gets, for "rdl-pemix".

    Example:
        >>> import relbench
        >>> from relbench.modeling.graph import make_pkey_fkey_graph
        >>> from relbench.modeling.nn import HeteroEncoder
        >>> from torch_frame import categorical, numerical
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> dataset = relbench.load_dataset(str(shop))
        >>> db = dataset.get_db()
        >>> types = {
        ...     "customers": {"income": numerical},
        ...     "orders": {"rating": numerical},
        ...     "stores": {"format": categorical},
        ... }
        >>> data, stats = make_pkey_fkey_graph(db, types)
        >>> model = HeteroEncoder(8, {name: data[name].tf.col_names_dict for name in types}, stats)
        >>> rdl_pemix.attach(model, data, db, dataset.val_timestamp)
        >>> model(data.tf_dict)["stores"].shape
        torch.Size([36, 8])
    """
    require_known(method, [name for name in ENCODER_OF if name != "rdl-stock"], "drop-in method")
    settings = make_settings("paper", components=components, positions=positions)
    slots = _encoder_slots(model)
    database = _keys_and_times(db)
    cut_time = parse_moment(cut, "cut")
    frames = {}
    for name in slots:
        require_known(name, database.tables, "table", "db")
        if len(data[name].tf) != len(database.tables[name]):
            raise InputError(f"Table {name!r} has other rows in db than in data. Pass the same db.")
        frames[name] = _mark_null_text(data[name].tf.cpu(), db.table_dict[name].df)
    if ENCODER_OF[method] == "pemix":
        placed = _static_positions(database, cut_time, positions)
        frames = {name: with_positions(frame, placed[name]) for name, frame in frames.items()}

    for name, frame in frames.items():
        table = database.tables[name]
        known = frame[torch.from_numpy(table.known_before(cut_time))]
        for owner, attribute in slots[name]:
            stock = owner.get_submodule(attribute)
            device = next(owner.parameters()).device
            encoder = make_encoder(ENCODER_OF[method], stock.cpu(), settings)
            fit_encoder(encoder, known)
            owner.set_submodule(attribute, encoder.train(stock.training).to(device))
        data[name].tf = frame.to(data[name].tf.device)


def _encoder_slots(model: nn.Module) -> dict[str, list[tuple[nn.Module, str]]]:
    """For each table, where its model holds stock encoders. Trompt holds several."""
    holders = [module for module in model.modules() if isinstance(module, HeteroEncoder)]
    if not holders:
        raise InputError(f"{type(model).__name__} contains no relbench.modeling.nn.HeteroEncoder.")
    if any(isinstance(module, MeanFillEncoder) for module in model.modules()):
        raise InputError("This model's encoders are already attached.")
    slots: dict[str, list[tuple[nn.Module, str]]] = {}
    for table, owner in (item for holder in holders for item in holder.encoders.items()):
        stock_encoders = {
            name: module
            for name, module in owner.named_modules()
            if isinstance(module, StypeWiseFeatureEncoder)
        }
        if not stock_encoders:
            raise InputError(
                f"{type(owner).__name__} does not use PyTorch Frame's StypeWiseFeatureEncoder, so "
                "there is no encoder to replace. Use ResNet, MLP, FTTransformer or the like."
            )
        for stock in stock_encoders.values():
            for kind in stock.col_names_dict:
                require_known(kind.value, _ENCODED_TYPES, "NULL-aware encoder for the stype", table)
        slots.setdefault(table, []).extend((owner, name) for name in stock_encoders)
    return slots


def _keys_and_times(db: RelBenchDatabase) -> Database:
    specs = {}
    data = {}
    for name, table in db.table_dict.items():
        fkeys = table.fkey_col_to_pkey_table
        specs[name] = TableManifest(pkey=table.pkey_col, time_col=table.time_col, fkeys=fkeys)
        wanted = dict.fromkeys(c for c in (table.pkey_col, table.time_col, *fkeys) if c is not None)
        # The index keeps the row count of a table that has none of these columns.
        data[name] = pa.Table.from_pandas(table.df[list(wanted)], preserve_index=True)
    return join_tables(data, specs)


def _static_positions(database: Database, cut: int, count: int) -> dict[str, Tensor]:
    fitted = fit_positions(database, cut, count)
    positions = {}
    for name, placed in place_rows(database, fitted).items():
        table = database.tables[name]
        if table.time is None:  # a stock sampler shows these rows at any time, even before a link
            placed[table.known_from >= cut] = np.nan
        positions[name] = torch.from_numpy(fitted[name].standardise(placed))
    return positions


def _mark_null_text(frame: TensorFrame, df: Any) -> TensorFrame:
    """PyTorch Frame embeds a NULL as the word "nan", so only the database still knows of it."""
    if stype.embedding not in frame.feat_dict:
        return frame
    text = frame.feat_dict[stype.embedding]
    nulls = torch.tensor(df[frame.col_names_dict[stype.embedding]].isna().to_numpy())
    if not nulls.any():
        return frame
    values = text.values.masked_fill(nulls.repeat_interleave(text.offset.diff(), 1), torch.nan)
    marked = MultiEmbeddingTensor(text.num_rows, text.num_cols, values, text.offset)
    return TensorFrame(frame.feat_dict | {stype.embedding: marked}, frame.col_names_dict, frame.y)
