"""`attach` in a script written with RelBench's own tools."""

import copy

import numpy as np
import pytest
import relbench
import torch
from relbench.modeling.graph import make_pkey_fkey_graph
from relbench.modeling.nn import HeteroEncoder
from sklearn.feature_extraction.text import HashingVectorizer
from torch_frame import nn as frame_nn
from torch_frame import stype
from torch_frame.config import TextEmbedderConfig

import rdl_pemix
from rdl_pemix import InputError
from tests.shop import VAL, make_shop, randomise

pytestmark = pytest.mark.filterwarnings("ignore")
TYPES = {
    "regions": {},
    "products": {"price": stype.numerical},
    "users": {
        "age": stype.numerical,
        "income": stype.numerical,
        "plan": stype.categorical,
        "born": stype.timestamp,
        "tags": stype.multicategorical,
    },
    "orders": {"amount": stype.numerical, "paid": stype.categorical, "note": stype.text_embedded},
}
MODELS = {
    frame_nn.ResNet: {"channels": 8, "num_layers": 1},
    frame_nn.MLP: {"channels": 8, "num_layers": 2},
    frame_nn.FTTransformer: {"channels": 8, "num_layers": 1},
    frame_nn.TabNet: {
        "split_feat_channels": 8,
        "split_attn_channels": 8,
        "num_layers": 1,
        "gamma": 1,
    },
}


def hashed(texts):
    return torch.tensor(
        HashingVectorizer(n_features=6).transform(map(str, texts)).toarray()
    ).float()


def stock_script(folder, table_model=frame_nn.ResNet):
    db = relbench.load_dataset(folder).get_db()
    data, stats = make_pkey_fkey_graph(db, copy.deepcopy(TYPES), TextEmbedderConfig(hashed))
    columns = {name: data[name].tf.col_names_dict for name in data.node_types}
    torch.manual_seed(0)
    encoder = HeteroEncoder(8, columns, stats, table_model, MODELS[table_model])
    return torch.nn.ModuleDict({"encoder": encoder}), data, db


@pytest.mark.parametrize("table_model", MODELS)
@pytest.mark.parametrize("method", ["rdl-pemix", "rdl-mim"])
def test_training_with_nulls_stays_finite_and_moves_the_new_weights(
    shop_folder, table_model, method
):
    model, data, db = stock_script(shop_folder, table_model)
    rdl_pemix.attach(model, data, db, VAL, method=method)
    before = copy.deepcopy(dict(model.named_parameters()))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(2):
        optimiser.zero_grad()
        batch = {
            name: frame[torch.arange(0, len(frame), 2)] for name, frame in data.tf_dict.items()
        }
        sum(x.sin().sum() for x in model["encoder"](batch).values()).backward()
        optimiser.step()

    after = dict(model.named_parameters())
    assert all(weight.isfinite().all() for weight in after.values())
    added = [n for n in after if ".users." in n and ("null_vectors" in n or "mixture" in n)]
    assert len(added) == (8 if method == "rdl-pemix" else 4)
    assert not any(torch.equal(before[name], after[name]) for name in added)


def test_a_database_without_nulls_gives_the_outputs_it_gave_before(tmp_path):
    model, data, db = stock_script(make_shop(nulls=0).write(tmp_path))
    before = randomise(model).eval()["encoder"](data.tf_dict)
    rdl_pemix.attach(model, data, db, VAL)
    torch.testing.assert_close(model["encoder"](data.tf_dict), before, atol=1e-4, rtol=1e-4)


def test_a_script_still_finds_the_stock_encoders_columns_and_weights(shop_folder):
    model, data, db = stock_script(shop_folder)
    stock = model["encoder"].encoders["users"].encoder
    rdl_pemix.attach(model, data, db, VAL)
    attached = model["encoder"].encoders["users"].encoder
    assert attached is not stock
    assert attached.col_names_dict == stock.col_names_dict
    assert attached.encoder_dict["numerical"].weight is stock.encoder_dict["numerical"].weight


def test_positions_reach_the_tokens_of_null_numbers(shop_folder):
    model, data, db = stock_script(shop_folder)
    rdl_pemix.attach(model, data, db, VAL)
    encoder, frame = model["encoder"].encoders["users"].encoder, data["users"].tf
    frame.feat_dict[stype.numerical][:, :2] = torch.nan
    frame.feat_dict[stype.categorical][:] = -1

    tokens, names = encoder(frame)

    assert sorted(names) == sorted(TYPES["users"])
    assert tokens[:, names.index("age")].std(0).min() > 0


def test_null_text_is_marked_although_the_stock_frame_embeds_it(shop_folder):
    model, data, db = stock_script(shop_folder)
    rdl_pemix.attach(model, data, db, VAL, method="rdl-mim")
    cells = model["encoder"].encoders["orders"].encoder.cells(data["orders"].tf)
    np.testing.assert_array_equal(
        cells.nulls[stype.embedding][:, 0], db.table_dict["orders"].df.note.isna()
    )


def test_a_second_model_can_use_the_same_graph(shop_folder):
    first, data, db = stock_script(shop_folder)
    second = copy.deepcopy(first)
    rdl_pemix.attach(first, data, db, VAL)
    expected = first.eval()["encoder"](data.tf_dict)
    rdl_pemix.attach(second, data, db, VAL)
    for model in (first, second):
        torch.testing.assert_close(model.eval()["encoder"](data.tf_dict), expected)


def test_mistakes_name_their_cause(shop_folder):
    model, data, db = stock_script(shop_folder)
    with pytest.raises(InputError, match="Linear contains no"):
        rdl_pemix.attach(torch.nn.Linear(1, 1), data, db, VAL)
    with pytest.raises(InputError, match="other rows in db"):
        rdl_pemix.attach(model, data, db.upto(VAL), VAL)
    rdl_pemix.attach(model, data, db, VAL)
    with pytest.raises(InputError, match="already attached"):
        rdl_pemix.attach(model, data, db, VAL)
