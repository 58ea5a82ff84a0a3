"""The shop with one task of each further type, all under the name `buys`."""

import pandas as pd

from tests.shop import make_shop

_FUTURE = """
FROM timestamps t JOIN users u ON u.joined <= t.timestamp
JOIN orders o ON o.user = u.id
  AND o.placed > t.timestamp AND o.placed <= t.timestamp + INTERVAL '{timedelta}'
"""
_FORECASTS = {
    "regression": "count(*)",
    "multiclass_classification": "min(o.paid)",
    "multilabel_classification": "list(DISTINCT o.paid) FILTER (o.paid IS NOT NULL)",
    "recommendation": "list(DISTINCT o.product) FILTER (o.product IS NOT NULL)",
}
_COLUMNS = {
    "fill-number": ("orders", "amount", "regression"),
    "fill-flag": ("orders", "channel", "binary_classification"),
    "fill-class": ("orders", "paid", "multiclass_classification"),
    "fill-tags": ("users", "tags", "multilabel_classification"),
    "fill-timeless": ("products", "price", "regression"),
}
KINDS = [*_FORECASTS, *_COLUMNS]


def shop_with(kind, **sizes):
    shop = make_shop(**{"products": 60, "orders": 400} | sizes)
    shop.labels.clear()
    if kind in _COLUMNS:
        table, column, task_type = _COLUMNS[kind]
        shop.task = {"name": "buys", "kind": "autocomplete", "task_type": task_type}
        shop.task |= {"entity_table": table, "target_col": column}
        if table == "users":  # so that each period has some
            shop.tables["users"]["joined"] += pd.Timedelta(days=1) * shop.tables["users"].id
        return shop
    label = _FORECASTS[kind]
    sql = f"SELECT t.timestamp, u.id AS user, {label} AS label {_FUTURE} GROUP BY ALL"
    shop.task |= {"task_type": kind, "sql": f"{sql} HAVING label IS NOT NULL"}
    if kind == "recommendation":
        del shop.task["entity_table"], shop.task["entity_col"]
        shop.task |= {"src_entity_table": "users", "src_entity_col": "user", "eval_k": 4}
        shop.task |= {"dst_entity_table": "products", "dst_entity_col": "label"}
        shop.task["num_eval_timestamps"] = 1
    return shop
