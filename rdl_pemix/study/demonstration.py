"""The demo: a model of the synthetic shop, and what it does when the feed of orders breaks."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.datasets.demo import DEMO_TASK
from rdl_pemix.errors import gathered_warnings
from rdl_pemix.outputs import scratch_folder
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.train import train

_BREAK = pd.Timestamp("2023-07-01")
_TODAY = pd.Timestamp("2023-09-29")
_WINDOW = pd.Timedelta(days=90)


def demonstrate(shop: Path, epochs: int) -> dict[str, Any]:
    """The real error of the default method on the `shop`: whole, and under each break with and
    without its remedy. As JSON values."""
    settings = {"ensemble": 1, "text_dimensions": 16}
    model = train(shop, DEMO_TASK, epochs=epochs, settings=settings, final=False, progress=True)
    orders = pd.read_parquet(shop / "db/orders.parquet")
    following = orders[(orders.placed > _TODAY) & (orders.placed <= _TODAY + _WINDOW)]
    spent = following.groupby("customer_id").amount.sum()

    def error(data: Path, remedy: str) -> float:
        predictions = model.predict(data, at=_TODAY, remedy=remedy, accept=True)
        return float(
            (predictions.spend - predictions.customer_id.map(spent).fillna(0)).abs().mean()
        )

    cases = []
    with scratch_folder() as scratch, gathered_warnings():  # the table says the same
        broken = shutil.copytree(shop, scratch / "shop")
        for name, rows in _breaks(orders):
            with Progress(True).bar(f"Replaying: {name}"):
                rows.to_parquet(broken / "db/orders.parquet", index=False)
                check = model.check(broken, at=_TODAY).to_dict()
                errors = {remedy: error(broken, remedy) for remedy in ("none", "auto")}
            cases.append({"break": name, "errors": errors, "check": check})
    return {"method": model.result.method, "whole": error(shop, "auto"), "cases": cases}


def _breaks(orders: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    late = orders.placed >= _BREAK
    most = late & (np.random.default_rng(0).random(len(orders)) < 0.7)
    yield "amounts go NULL", orders.assign(amount=orders.amount.mask(late))
    yield "amounts come in cents", orders.assign(amount=orders.amount * np.where(late, 100, 1))
    yield "70% of orders are lost", orders[~most]
    yield "orders stop", orders[~late]
