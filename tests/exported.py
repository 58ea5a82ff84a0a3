"""A gym's records as its owner would export them, and what happened afterwards."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import rdl_pemix

EXPORT = 800  # the day
LAPSE = {"entity": "members", "events": "visits", "days": 30, "predict": "none", "label": "lapse"}


def day(number):
    return pd.Timestamp("2019-03-01") + pd.to_timedelta(np.floor(number), "D")


class Gym:
    """Members come at their own pace until they quit. A long `contract` keeps them longer."""

    def __init__(self, size=1200, seed=0):
        rng = np.random.default_rng(seed)
        joined = rng.uniform(0, EXPORT - 10, size)
        contract = rng.choice([1, 12], size)
        self.quit = joined + rng.exponential(np.where(contract == 12, 1500, 120))
        spans = np.minimum(self.quit, EXPORT + 60) - joined
        who = np.repeat(np.arange(size), rng.poisson(spans * rng.uniform(0.03, 0.09, size)))
        when = joined[who] + rng.random(len(who)) * spans[who]
        order = np.argsort(when)
        self.members = pd.DataFrame(
            {"member_id": np.arange(size) + 500, "joined": day(joined), "contract": contract}
        )
        self.all_visits = pd.DataFrame(
            {
                "visit_id": np.arange(len(who)),
                "member_id": who[order] + 500,
                "came": day(when[order]),
                "fee": rng.gamma(3, 2, len(who)).round(2),
            }
        )
        self.visits = self.all_visits[self.all_visits.came < day(EXPORT)].copy()
        self.others = {}

    def of_visits(self, column, how):
        return self.members.member_id.map(self.visits.groupby("member_id")[column].agg(how))

    def imported(self, out=None, **options):
        tables = {"members": self.members, "visits": self.visits, **self.others}
        return rdl_pemix.import_database(tables, out, **options)

    def trained(self, keep=(), **question):
        """The data set, and trees that predict who lapses."""
        data = self.imported()
        task = rdl_pemix.define_task(data, "lapse", **LAPSE | {"active_days": 60} | question)
        return data, rdl_pemix.train(data, task, method="lightgbm", keep=keep)

    def following(self, predictions):
        """The visits of the 30 days that `predictions` are about."""
        ahead = self.all_visits.came - predictions.timestamp.max()
        return self.all_visits[ahead.dt.days.between(1, 30)]

    def real_auroc(self, predictions):
        lapsed = ~predictions.member_id.isin(self.following(predictions).member_id)
        return roc_auc_score(lapsed, predictions.lapse)
