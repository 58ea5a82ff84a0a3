import os
from pathlib import Path

import pytest

from tests.shop import make_shop


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RDL_PEMIX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture
def shop():
    return make_shop()


@pytest.fixture(scope="session")
def shop_folder(tmp_path_factory):
    return make_shop().write(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("RDL_PEMIX_TEST_DATA", default))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("no real data; set RDL_PEMIX_TEST_DATA")
    return folder
