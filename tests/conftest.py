import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rdl_pemix.cli.main import app
from rdl_pemix.memory import keep_freed_memory
from tests.shop import make_shop

keep_freed_memory()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RDL_PEMIX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RDL_PEMIX_CACHE_GB", "0")  # so that no test reads what another computed
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        # Starting workers takes longer than most tests; those of the harness ask for them.
        patch.setattr("rdl_pemix.study.executors.usable_cores", lambda: 1)
        yield


@pytest.fixture
def shop():
    return make_shop()


@pytest.fixture(scope="session")
def shop_folder(tmp_path_factory):
    return make_shop().write(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def cli():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def unavailable():
    """Call it when a test lacks something that CI must have."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip


@pytest.fixture(scope="session")
def real_data(unavailable):
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("RDL_PEMIX_TEST_DATA", default))
    if not folder.is_dir():
        unavailable("no real data; set RDL_PEMIX_TEST_DATA")
    return folder
