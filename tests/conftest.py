import os
import time

import pytest
from hypothesis import HealthCheck, settings

from colonnade.kernels.devices import choose_device
from colonnade.service.types import clock

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def skip(monkeypatch):
    """Moves the service's clock on by some seconds."""
    skipped = []
    monkeypatch.setattr(clock, "now", lambda: int((time.time() + sum(skipped)) * clock.SECOND))
    return skipped.append


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("long") and not os.environ.get("COLONNADE_LONG"):
            item.add_marker(pytest.mark.skip(reason="needs COLONNADE_LONG=1"))
    on_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if on_gpu and (choice := choose_device("auto")).device != "cuda":
        for item in on_gpu:
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {choice.reason}"))
