import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from rdl_pemix.context.positions import fit_positions, place_rows
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.personal import digests
from rdl_pemix.data.tables import join_tables
from rdl_pemix.models.network.sampler import Sampler
from rdl_pemix.models.network.tensors import Positions
from tests.shop import days

CUT = int(days(50).timestamp())
SPECS = {
    "sponsors": TableManifest(pkey="id"),
    "studies": TableManifest(pkey="id", time_col="date"),
    "links": TableManifest(
        pkey="id", time_col="date", fkeys={"study": "studies", "sponsor": "sponsors"}
    ),
}


def registry(reverse=False):
    """Twenty old studies chain the sponsors. Study s20 is new, and s21 is linked a day late."""
    links = [(i, f"s{i}", j) for i in range(20) for j in (i, i + 1)]
    links += [(60, "s20", 3), (60, "s20", 7), (61, "s21", 5)]
    tables = {
        "sponsors": pd.DataFrame({"id": range(21)}),
        "studies": pd.DataFrame(
            {"id": [f"s{i}" for i in range(22)], "date": days([*range(20), 60, 60])}
        ),
        "links": pd.DataFrame(links, columns=["date", "study", "sponsor"])
        .assign(date=lambda table: days(table.date))
        .reset_index(names="id"),
    }
    step = -1 if reverse else 1
    return join_tables({n: pa.Table.from_pandas(t[::step]) for n, t in tables.items()}, SPECS)


def test_a_large_database_solves_its_latest_rows_and_their_ancestors(monkeypatch):
    monkeypatch.setattr("rdl_pemix.context.positions._SOLVED_ROWS", 32)  # those of the last 8 days
    database = registry()
    fitted = fit_positions(database, CUT, 3)
    solved = {name: {bytes(key).decode() for key in own.keys} for name, own in fitted.items()}
    assert solved["studies"] == set(digests(pa.array([f"s{i}" for i in range(12, 20)])).tolist())
    assert solved["sponsors"] == set(digests(pa.array([str(i) for i in range(12, 21)])).tolist())
    placed = place_rows(database, fitted)
    assert np.isfinite(placed["studies"][11]).all()  # through sponsor 12


def test_a_new_row_is_placed_through_links_of_its_own_date_only():
    database = registry()
    placed = place_rows(database, fit_positions(database, CUT, 3))
    np.testing.assert_allclose(placed["studies"][20], placed["sponsors"][[3, 7]].mean(0), atol=1e-6)
    assert np.isnan(placed["studies"][21]).all()
    np.testing.assert_allclose(placed["links"][-1], placed["sponsors"][5], atol=1e-6)


def test_a_row_dated_at_the_seed_time_uses_its_parents_only():
    database = registry()
    fitted = fit_positions(database, CUT, 3)
    positions = Positions(database, fitted, Sampler(database, list(SPECS), torch.device("cpu")))
    horizons = int(days(60).timestamp()) + torch.tensor([0, 1])

    study = positions.at("studies", torch.tensor([20, 20]), horizons)
    link = positions.at("links", torch.tensor([40, 40]), horizons)

    assert study[0].isnan().all() and study[1].isfinite().all()
    sponsor = place_rows(database, fitted)["sponsors"][3]
    expected = (sponsor - fitted["links"].mean) / fitted["links"].scale
    np.testing.assert_allclose(link[0], expected, atol=1e-5)


def test_stored_positions_follow_keys_when_rows_move():
    fitted = fit_positions(registry(), CUT, 3)
    forward, backward = (place_rows(registry(reverse), fitted) for reverse in (False, True))
    for name in SPECS:
        np.testing.assert_allclose(backward[name][::-1], forward[name], atol=1e-7)


def test_positions_are_standardised_for_each_table():
    for table in fit_positions(registry(), CUT, 3).values():
        scores = (table.values - table.mean) / table.scale
        np.testing.assert_allclose([scores.mean(0), scores.std(0)], [[0] * 3, [1] * 3], atol=1e-5)
