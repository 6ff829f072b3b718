import os

import pytest
from hypothesis import HealthCheck, settings

from colonnade.kernels.devices import choose_device

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("long") and not os.environ.get("COLONNADE_LONG"):
            item.add_marker(pytest.mark.skip(reason="needs COLONNADE_LONG=1"))
    on_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if on_gpu and (choice := choose_device("auto")).device != "cuda":
        for item in on_gpu:
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {choice.reason}"))
