import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from tests.batches import batches_of

matplotlib.use("Agg")
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def small_batches():
    with batches_of(256):
        yield


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
