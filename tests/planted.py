"""A generated club in which one column of each member's visits decides what they spend next."""

import numpy as np
import pandas as pd

import rdl_pemix

START = pd.Timestamp("2020-01-01")
TREES = {"tree_rate": 0.15, "leaves": 8}
QUICK = TREES | {"epochs": 2, "ensemble": 1, "channels": 16}


def club(days=720, members=150, leak=False):
    """A visit's `mood` sets the chance of a payment in the ten days after it. Cut short by `days`,
    the tables are a past state of the longer ones."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"member_id": [f"m{n}" for n in range(members)]})
    people["height"] = rng.normal(170, 10, members).round(1)
    people["plan"] = rng.choice(["basic", "full"], members)
    day, member = (a.ravel() for a in np.mgrid[9:900:10, :members])
    visits = pd.DataFrame({"member_id": people.member_id.to_numpy()[member], "day": day})
    visits["mood"] = rng.normal(size=len(visits)).round(2)
    visits["minutes"] = rng.gamma(4, 10, len(visits)).round()
    visits.loc[rng.random(len(visits)) < member / members / 2, "minutes"] = None
    paid = rng.random(len(visits)) < 1 / (1 + np.exp(-2.5 * visits.mood))
    if leak:
        visits["thanked"] = paid
    payments = visits.loc[paid, ["member_id", "day"]].assign(day=lambda t: t.day + 5)
    payments["amount"] = rng.lognormal(3, 1, len(payments)).round(2)
    tables = {"members": people}
    for name, table in ("visits", visits), ("payments", payments):
        table = table[table.day < days].reset_index(drop=True)
        tables[name] = table.assign(at=START + pd.to_timedelta(table.pop("day"), "D"))
    return tables


def club_folder(path, **options):
    """With the tasks `pays` and `spend`, whose labels are dated the day after a visit."""
    schema = {
        "name": "club",
        "val_timestamp": str((START + pd.Timedelta(days=500)).date()),
        "test_timestamp": str((START + pd.Timedelta(days=600)).date()),
    }
    rdl_pemix.import_database(club(**options), path, schema=schema)
    question = {"entity": "members", "events": "payments", "days": 10}
    rdl_pemix.define_task(path, "pays", label="pays", **question)
    rdl_pemix.define_task(path, "spend", predict="sum", column="amount", label="spend", **question)
    return path
