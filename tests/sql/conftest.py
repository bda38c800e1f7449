import os

import pytest

from tests.sql.databases import opened, postgres_programs


@pytest.fixture(scope="session", params=["duckdb", "sqlite", "postgres"])
def database(request):
    if request.param == "postgres" and not os.environ.get("CI") and not postgres_programs():
        pytest.skip("needs PostgreSQL")
    with opened(request.param) as connected:
        yield connected
