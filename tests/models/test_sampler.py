"""The sampler against loops over the raw tables."""

import numpy as np
import pandas as pd
import pytest
import torch

from rdl_pemix.context.schema import relations_of
from rdl_pemix.data.tables import read_database
from rdl_pemix.data.times import NEVER
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.models.network.sampler import Sampler
from tests.shop import days, make_shop


def seconds(time):
    return int(time.timestamp())


def shuffled_shop(seed, path):
    shop = make_shop(seed, users=15, orders=150, products=30)
    for name, table in shop.tables.items():
        shop.tables[name] = table.sample(frac=1, random_state=seed).reset_index(drop=True)
    database = read_database(open_dataset(shop.write(path)))
    relations = [r for x in database.links for r in relations_of(x.child, x.column, x.parent)]
    return shop, Sampler(database, list(shop.tables), torch.device("cpu")), relations


def first_known(shop):
    users, orders = shop.tables["users"], shop.tables["orders"]
    times = {
        "users": users.joined,
        "orders": orders.placed,
        "products": shop.tables["products"].id.map(orders.groupby("product").placed.min()),
        "regions": shop.tables["regions"].id.map(users.groupby("region").joined.min()),
    }
    return {t: [NEVER if pd.isna(x) else seconds(x) for x in at] for t, at in times.items()}


def visible_neighbours(shop, known, relation, row, horizon):
    """Oldest first, with ties by key."""
    source, target = shop.tables[relation.source], shop.tables[relation.target]
    if relation.from_parent:
        dated = "time_col" in shop.manifest["tables"][relation.source]
        found = np.flatnonzero((source.id == target[relation.column][row]).fillna(False))
        return [r for r in found if not dated or known[relation.source][r] < horizon]
    found = np.flatnonzero((source[relation.column] == target.id[row]).fillna(False))
    found = [r for r in found if known[relation.source][r] < horizon]
    return sorted(found, key=lambda r: (known[relation.source][r], source.id[r]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("latest", [True, False])
@pytest.mark.parametrize("until", [NEVER, seconds(days(50))])
def test_agrees_with_brute_force(tmp_path, seed, latest, until):
    shop, sampler, relations = shuffled_shop(seed, tmp_path)
    known, rng, fanouts = first_known(shop), np.random.default_rng(seed), (3, 2, 2)
    rows = torch.from_numpy(rng.integers(15, size=6))
    times = torch.tensor([seconds(time) for time in days(rng.choice([30, 55, 100], 6))])

    block = sampler.sample(
        "users", rows, times, relations, fanouts, latest, horizons=times.clamp(max=until + 1)
    )

    first = block.levels[0]["users"]
    assert torch.equal(first.rows[block.examples], rows)
    assert torch.equal(block.times[first.queries[block.examples]], times)
    truncated = 0
    for depth, fanout in enumerate(fanouts):
        for relation in (r for r in relations if r.target in block.levels[depth]):
            nodes, edges = block.levels[depth][relation.target], block.edges[depth].get(relation)
            for i, (row, query) in enumerate(zip(nodes.rows.tolist(), nodes.queries, strict=True)):
                horizon = min(int(block.times[query]), until + 1)
                expected = visible_neighbours(shop, known, relation, row, horizon)
                if edges is None:
                    assert not expected
                    continue
                degree = len(expected)
                if degree > fanout:
                    truncated += 1
                    middles = [int((k + 0.5) * degree / fanout) for k in range(fanout)]
                    expected = expected[-fanout:] if latest else [expected[k] for k in middles]
                picked = edges.sources.split(edges.counts.tolist())[i]
                sources = block.levels[depth + 1][relation.source]
                assert sources.rows[picked].tolist() == expected
                assert (sources.queries[picked] == query).all()
                assert edges.degrees[i] == degree
    assert truncated


def test_training_draws_every_neighbour_equally_often(tmp_path):
    shop, sampler, relations = shuffled_shop(0, tmp_path)
    relation = next(r for r in relations if r.source == "orders" and r.target == "users")
    draws = 3000
    times = seconds(days(200)) + torch.arange(draws)
    torch.manual_seed(0)

    block = sampler.sample("users", torch.zeros_like(times), times, [relation], [3], False, True)

    picked = block.levels[1]["orders"].rows.view(draws, 3)
    expected = visible_neighbours(shop, first_known(shop), relation, 0, NEVER)
    assert (picked.sort().values.diff() > 0).all()
    rows, counts = picked.unique(return_counts=True)
    assert rows.tolist() == sorted(expected)
    np.testing.assert_allclose(counts / draws, 3 / len(expected), atol=0.04)
