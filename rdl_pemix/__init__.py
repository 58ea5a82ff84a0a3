"""Relational deep learning for databases full of NULLs.

The names in `__all__` are the public API. Every submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rdl_pemix.errors import DataWarning, InputError

if TYPE_CHECKING:
    from rdl_pemix.data.laplacian import laplacian_positions
    from rdl_pemix.datasets.demo import write_demo
    from rdl_pemix.datasets.importer import import_database
    from rdl_pemix.datasets.task_writer import define_task
    from rdl_pemix.homogeneous.transforms import InjectMissing
    from rdl_pemix.imputing.estimator import Imputer
    from rdl_pemix.imputing.imputation import impute
    from rdl_pemix.missingness.audit import audit
    from rdl_pemix.missingness.masked_dataset import inject
    from rdl_pemix.missingness.mechanisms import missing_mask
    from rdl_pemix.models.checking import check_predictor
    from rdl_pemix.models.estimators.protocol import Predictor
    from rdl_pemix.models.estimators.rdl import RDL
    from rdl_pemix.models.examples import Examples
    from rdl_pemix.models.feature_table import features
    from rdl_pemix.models.model import Model, load
    from rdl_pemix.models.network.dropin import attach
    from rdl_pemix.nn.mixture_conv import PEMixConv
    from rdl_pemix.study.comparison import compare
    from rdl_pemix.study.refreshing import refresh
    from rdl_pemix.study.study_file import run_graph, run_study
    from rdl_pemix.study.train import train

__all__ = [
    "RDL",
    "DataWarning",
    "Examples",
    "Imputer",
    "InjectMissing",
    "InputError",
    "Model",
    "PEMixConv",
    "Predictor",
    "attach",
    "audit",
    "check_predictor",
    "compare",
    "define_task",
    "features",
    "import_database",
    "impute",
    "inject",
    "laplacian_positions",
    "load",
    "missing_mask",
    "refresh",
    "run_graph",
    "run_study",
    "train",
    "write_demo",
]

# Imported on first use, so that `import rdl_pemix` does not import torch.
_MODULES = {
    "RDL": "models.estimators.rdl",
    "Examples": "models.examples",
    "Predictor": "models.estimators.protocol",
    "check_predictor": "models.checking",
    "Model": "models.model",
    "attach": "models.network.dropin",
    "audit": "missingness.audit",
    "compare": "study.comparison",
    "define_task": "datasets.task_writer",
    "import_database": "datasets.importer",
    "impute": "imputing.imputation",
    "Imputer": "imputing.estimator",
    "inject": "missingness.masked_dataset",
    "features": "models.feature_table",
    "load": "models.model",
    "refresh": "study.refreshing",
    "train": "study.train",
    "write_demo": "datasets.demo",
    "InjectMissing": "homogeneous.transforms",
    "PEMixConv": "nn.mixture_conv",
    "laplacian_positions": "data.laplacian",
    "missing_mask": "missingness.mechanisms",
    "run_graph": "study.study_file",
    "run_study": "study.study_file",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("rdl-pemix")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
