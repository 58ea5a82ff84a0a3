import pytest
from typer.testing import CliRunner

from rdl_pemix.cli.main import app


@pytest.fixture
def cli():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
