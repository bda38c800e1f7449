"""The three databases that run the queries. PostgreSQL is a new cluster in a temporary folder, on 127.0.0.1."""

import os
import pwd
import secrets
import shutil
import socket
import sqlite3
import subprocess
import warnings
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa

import leastwise as lw

TOLERANCE = 1e-12
ROW = "row number"


def quote(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect = dialect
        self.connection = connection

    def load(self, frame, name="new"):
        """Make a table of a pandas frame or an Arrow table, with each row's number."""
        table = frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)
        table = table.append_column(ROW, pa.array(range(len(table))))
        self.connection.execute(f"DROP TABLE IF EXISTS {quote(name)}")
        if self.dialect == "duckdb":
            self.connection.register("arrow_rows", table)
            self.connection.execute(f"CREATE TABLE {quote(name)} AS SELECT * FROM arrow_rows")
            return
        columns = ", ".join(f"{quote(field.name)} {self.type_of(field.type)}" for field in table.schema)
        self.connection.execute(f"CREATE TABLE {quote(name)} ({columns})")
        rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
        if self.dialect == "sqlite":
            rows = [[cell if isinstance(cell, int | float | None) else str(cell) for cell in row] for row in rows]
            self.connection.executemany(f"INSERT INTO {quote(name)} VALUES ({','.join('?' * table.num_columns)})", rows)
            return
        with self.connection.cursor().copy(f"COPY {quote(name)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    @staticmethod
    def type_of(kind):
        if pa.types.is_timestamp(kind):
            return "timestamptz" if kind.tz else "timestamp"
        if pa.types.is_decimal(kind):
            return f"numeric({kind.precision}, {kind.scale})"
        names = {"double": "double precision", "float": "real", "int64": "bigint", "bool": "boolean"}
        return "date" if pa.types.is_date(kind) else names.get(str(kind), "text")

    def run(self, query):
        """The names of the result's columns, and its rows in the order of the table's."""
        cursor = self.connection.execute(query)
        names = [column[0] for column in cursor.description]
        position = names.index(ROW)
        return names, sorted(cursor.fetchall(), key=lambda row: row[position])

    def predict(self, fit, frame, **options):
        """What the query adds to the frame's own columns, which it must return first."""
        self.load(frame)
        names, rows = self.run(fit.to_sql("new", self.dialect, **options))
        own = [*(frame.column_names if isinstance(frame, pa.Table) else frame.columns), ROW]
        assert (names[: len(own)], len(rows)) == (own, len(frame))
        added = [row[len(own) :] for row in rows]
        assert all(cell is None or (isinstance(cell, float) and not np.isnan(cell)) for row in added for cell in row)
        values = np.array(added, dtype=float)
        return values[:, 0] if values.shape[1] == 1 else values

    def assert_agrees(self, fit, frame, **options):
        """With `predict`, to 1e-12 of each prediction or of their median size. Returns which rows have none."""
        with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
            expected = fit.predict(frame, **options)
        size = np.median(np.abs(expected[np.isfinite(expected)]))
        actual = self.predict(fit, frame, **options)
        np.testing.assert_allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE * size)
        return np.isnan(expected)


def postgres_programs():
    """The folder of PostgreSQL's programs, or None. Debian keeps them off the path."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def postgres():
    import psycopg

    programs = postgres_programs()
    assert programs, "PostgreSQL is not installed."
    owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None  # it refuses to run as root
    as_owner = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []} if owner else {}
    password = secrets.token_hex()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory(dir="/tmp" if owner else None) as folder:

        def run(program, *arguments):
            line = [programs / program, "-D", "data", *arguments]
            done = subprocess.run(line, cwd=folder, env={}, capture_output=True, text=True, timeout=120, **as_owner)
            assert done.returncode == 0, done.stderr

        Path(folder, "password").write_text(password)
        for path in (folder, Path(folder, "password")) if owner else ():
            os.chown(path, owner.pw_uid, owner.pw_gid)
        run("initdb", "-U", "tests", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-locale", "-N")
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off -c timezone=UTC"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", settings)
        try:
            address = {"host": "127.0.0.1", "hostaddr": "127.0.0.1", "port": port, "dbname": "postgres"}
            with psycopg.connect(**address, user="tests", password=password, autocommit=True) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")


@contextmanager
def opened(dialect):
    connect = {"duckdb": duckdb.connect, "sqlite": lambda: closing(sqlite3.connect(":memory:")), "postgres": postgres}
    with connect[dialect]() as connection:
        yield Database(dialect, connection)
