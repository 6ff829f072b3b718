"""Anomaly detection for live metric streams, with Hierarchical Temporal Memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from colonnade.service.client.client import Client
    from colonnade.service.client.connection import ServiceError
    from colonnade.service.detect.detector import Detector, Result
    from colonnade.service.detect.detector_set import DetectorSet
    from colonnade.service.detect.region import Region
    from colonnade.service.tables.dataset import score_dataset
    from colonnade.service.tables.evaluate import evaluate
    from colonnade.service.tables.table import score_table

__all__ = [
    "Client",
    "Detector",
    "DetectorSet",
    "Region",
    "Result",
    "ServiceError",
    "evaluate",
    "score_dataset",
    "score_table",
]
__version__ = "0.2.0"

# Loaded on first use, so that the command line starts without Numba.
_HOMES = {
    "Client": "colonnade.service.client.client",
    "Detector": "colonnade.service.detect.detector",
    "DetectorSet": "colonnade.service.detect.detector_set",
    "Region": "colonnade.service.detect.region",
    "Result": "colonnade.service.detect.detector",
    "ServiceError": "colonnade.service.client.connection",
    "evaluate": "colonnade.service.tables.evaluate",
    "score_dataset": "colonnade.service.tables.dataset",
    "score_table": "colonnade.service.tables.table",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'colonnade' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def _report_html(result: "Result") -> str | None:
    """For `Result`, whose layer cannot import the report's."""
    page: str | None = import_module("colonnade.service.web.notebook").report_html(result)
    return page


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
