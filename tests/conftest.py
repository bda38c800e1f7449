import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from leastwise.data import sample
from leastwise.data.sources import base
from leastwise.data.sources.text import chunks

matplotlib.use("Agg")
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def small_batches(monkeypatch):
    """Cut every source into many batches, so that small data takes the streaming paths."""
    monkeypatch.setattr(base, "BATCH_CELLS", 256)
    monkeypatch.setattr(sample, "BATCH_CELLS", 256)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2048)


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
