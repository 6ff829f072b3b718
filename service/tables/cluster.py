"""Importing Ray, and connecting to a cluster for the length of a command."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# For a cluster that a command starts for itself. Ray reads some of them as it is imported.
LOCAL_DEFAULTS = {
    # Otherwise Ray finds its address by the route to 8.8.8.8, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise Ray still reports that reports are off.
}


def import_ray() -> Any:
    try:
        import_module("ray.data")
    except ImportError as error:
        extra = "which comes with Colonnade's `ray` extra"
        raise ImportError(f"this needs Ray Data, {extra} ({error})") from None
    return import_module("ray")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Gives Ray. The address `local` starts a cluster on this machine, and ends it afterwards."""
    if address.startswith("ray://"):
        raise ValueError("Ray Data cannot work through ray://; run this as a job, with `auto`")
    if address == "local":
        os.environ.update(LOCAL_DEFAULTS | dict(os.environ))
    ray = import_ray()
    options = {"include_dashboard": False} if address == "local" else {}
    ray.init(address, log_to_driver=False, logging_level="ERROR", **options)
    # Off a terminal, Ray Data would log a page of progress every ten seconds.
    logging.getLogger("ray.data").setLevel(logging.WARNING)
    try:
        yield ray
    finally:
        ray.shutdown()
