"""Times RelBench's own modules behind PyG's NeighborLoader, at the published setting.

It needs pyg-lib and not this package, so `speed.py` runs it with another Python. Like a run of
`rdl-pemix train`, it also predicts the validation and test rows, which counts towards its peak.
"""

import json
import resource
import statistics
import sys
import time
from itertools import pairwise

import relbench
import torch
from relbench.modeling import graph as graphs
from relbench.modeling import nn as layers
from relbench.modeling.utils import get_stype_proposal
from sklearn.feature_extraction.text import HashingVectorizer
from torch.nn import functional
from torch_frame.config import TextEmbedderConfig
from torch_geometric.loader import NeighborLoader

WIDTH, FANOUTS, BATCH, RATE = 128, [128, 64], 512, 0.005


def load(folder, name):
    task, words = relbench.load_dataset(folder).load_task(name), HashingVectorizer(n_features=300)

    def embed(texts):
        return torch.tensor(words.transform([str(t) for t in texts]).toarray(), dtype=torch.float32)

    database = task.get_db()
    kinds, text = get_stype_proposal(database), TextEmbedderConfig(embed, 4096)
    return task, *graphs.make_pkey_fkey_graph(database, kinds, text)


def batches(task, data, split):
    rows = graphs.get_node_train_table_input(task.get_table(split), task)
    return NeighborLoader(
        data,
        FANOUTS,
        input_nodes=rows.nodes,
        input_time=rows.time,
        time_attr="time",
        transform=rows.transform,
        batch_size=BATCH,
        shuffle=split == "train",
    )


def modules(data, column_statistics):
    names = {table: frame.col_names_dict for table, frame in data.tf_dict.items()}
    return torch.nn.ModuleList(
        [
            layers.HeteroEncoder(WIDTH, names, column_statistics),
            layers.HeteroTemporalEncoder(list(data.time_dict), WIDTH),
            layers.HeteroGraphSAGE(*data.metadata(), WIDTH, aggr="sum"),
            torch.nn.Linear(WIDTH, 1),
        ]
    )


def outputs(model, batch, entity):
    encode, date, propagate, head = model
    states, asked = encode(batch.tf_dict), batch[entity].seed_time
    for table, age in date(asked, batch.time_dict, batch.batch_dict).items():
        states[table] = states[table] + age
    return head(propagate(states, batch.edge_index_dict)[entity][: len(asked)])[:, 0]


def main(folder, name, epochs, device="cpu"):
    torch.manual_seed(0)
    task, data, column_statistics = load(folder, name)
    model, entity = modules(data, column_statistics).to(device), task.entity_table
    optimiser, training = torch.optim.Adam(model.parameters(), RATE), batches(task, data, "train")
    counts = task.task_type.value == "regression"
    loss = functional.l1_loss if counts else functional.binary_cross_entropy_with_logits
    marks = [time.perf_counter()]
    for _ in range(int(epochs)):
        for batch in training:
            batch = batch.to(device)
            optimiser.zero_grad()
            loss(outputs(model, batch, entity), batch[entity].y.float()).backward()
            optimiser.step()
        next(model.parameters()).sum().item()  # waits for a GPU
        marks.append(time.perf_counter())
    with torch.no_grad():
        for split in ("val", "test"):
            for batch in batches(task, data, split):
                outputs(model.eval(), batch.to(device), entity)
    seconds = statistics.median(end - start for start, end in pairwise(marks))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"train_epoch_s": seconds, "peak_rss_mb": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
