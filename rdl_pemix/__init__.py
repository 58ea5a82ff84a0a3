"""Relational deep learning for databases full of NULLs.

The names in `__all__` are the public API. Every submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rdl_pemix.errors import DataWarning, InputError

if TYPE_CHECKING:
    from rdl_pemix.auditing.report import audit
    from rdl_pemix.database.demo import write_demo
    from rdl_pemix.database.importing.importer import import_database
    from rdl_pemix.database.task_writer import define_task
    from rdl_pemix.homogeneous.transforms import InjectMissing
    from rdl_pemix.imputing.estimator import Imputer
    from rdl_pemix.imputing.imputation import impute
    from rdl_pemix.masking.masked_dataset import inject
    from rdl_pemix.mechanisms.registry import missing_mask
    from rdl_pemix.nn.mixture_conv import PEMixConv
    from rdl_pemix.relational.examples import Examples
    from rdl_pemix.relational.model.model import Model, load
    from rdl_pemix.relational.network.dropin import attach
    from rdl_pemix.relational.predictors.method import Predictor
    from rdl_pemix.relational.predictors.named import RDL
    from rdl_pemix.structure.laplacian import laplacian_positions
    from rdl_pemix.study.checking import check_predictor
    from rdl_pemix.study.comparison import compare
    from rdl_pemix.study.features import features
    from rdl_pemix.study.single import train
    from rdl_pemix.study.study_file import run_graph, run_study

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
    "run_graph",
    "run_study",
    "train",
    "write_demo",
]

# Imported on first use, so that `import rdl_pemix` does not import torch.
_MODULES = {
    "RDL": "relational.predictors.named",
    "Examples": "relational.examples",
    "Predictor": "relational.predictors.method",
    "check_predictor": "study.checking",
    "Model": "relational.model.model",
    "attach": "relational.network.dropin",
    "audit": "auditing.report",
    "compare": "study.comparison",
    "define_task": "database.task_writer",
    "import_database": "database.importing.importer",
    "impute": "imputing.imputation",
    "Imputer": "imputing.estimator",
    "inject": "masking.masked_dataset",
    "features": "study.features",
    "load": "relational.model.model",
    "train": "study.single",
    "write_demo": "database.demo",
    "InjectMissing": "homogeneous.transforms",
    "PEMixConv": "nn.mixture_conv",
    "laplacian_positions": "structure.laplacian",
    "missing_mask": "mechanisms.registry",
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
