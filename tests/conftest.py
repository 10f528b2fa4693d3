import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("JBIAS_DATA")
    if not folder or not (Path(folder) / "adult.data").is_file():
        pytest.skip("set JBIAS_DATA to a folder with adult.data")
    return Path(folder)


@pytest.fixture
def compilations():
    """A list that grows by one with each XLA compilation."""
    events = []

    def listen(name, duration, **_):
        if name.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
