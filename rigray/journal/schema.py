"""The journal's tables, and the number of their format."""

from __future__ import annotations

from rigray.errors import StoreError
from rigray.journal.database import Database
from rigray.journal.event_tables import EVENT_TABLES

FORMAT = 1

TABLES = [
    """CREATE TABLE deployment (
        name TEXT NOT NULL, format {int} NOT NULL, epoch {int} NOT NULL, owner TEXT NOT NULL)""",
    "CREATE TABLE revisions (number {int} PRIMARY KEY, change {bytes} NOT NULL, revision {bytes} NOT NULL)",
    "CREATE TABLE bundles (digest TEXT PRIMARY KEY, bundle {bytes} NOT NULL)",
    # `header` is the run's Header. `wake` is when a parked run has something to do by itself.
    """CREATE TABLE runs (
        number {int} PRIMARY KEY, id TEXT NOT NULL UNIQUE, status TEXT NOT NULL, revision {int} NOT NULL,
        key TEXT, session TEXT, root TEXT, created {real} NOT NULL, ended {real}, wake {real},
        header {bytes} NOT NULL, output {bytes}, failure {bytes}, failed_node TEXT)""",
    "CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL",
    "CREATE INDEX runs_by_session ON runs (session, number) WHERE session IS NOT NULL",
    "CREATE INDEX runs_by_root ON runs (root, number) WHERE root IS NOT NULL",
    "CREATE INDEX runs_by_wake ON runs (wake) WHERE wake IS NOT NULL",
    "CREATE INDEX runs_by_status ON runs (status, number) WHERE status != 'succeeded'",
    "CREATE INDEX runs_by_failed_node ON runs (failed_node, number) WHERE failed_node IS NOT NULL",
    # One row holds the records that one commit added to one run.
    "CREATE TABLE records (position {serial}, run {int} NOT NULL, records {bytes} NOT NULL)",
    "CREATE INDEX records_by_run ON records (run, position)",
    "CREATE TABLE blobs (digest {bytes} PRIMARY KEY, value {bytes} NOT NULL)",
    "CREATE TABLE blob_uses (run {int} NOT NULL, digest {bytes} NOT NULL, PRIMARY KEY (run, digest))",
    "CREATE INDEX blob_uses_by_digest ON blob_uses (digest)",
    # The ids of each fork and of the run that it was made from.
    "CREATE TABLE forks (run TEXT PRIMARY KEY, source TEXT NOT NULL)",
    "CREATE INDEX forks_by_source ON forks (source)",
    # The numbers of deleted runs whose records and blobs have yet to go.
    "CREATE TABLE pruned (run {int} PRIMARY KEY)",
    """CREATE TABLE questions (
        id TEXT PRIMARY KEY, run TEXT NOT NULL, root TEXT NOT NULL, step TEXT NOT NULL, call TEXT NOT NULL,
        kind TEXT NOT NULL, asked {real} NOT NULL, question {bytes} NOT NULL)""",
    "CREATE INDEX questions_by_run ON questions (run, step, call)",
    "CREATE INDEX questions_by_root ON questions (root)",
    "CREATE INDEX questions_by_age ON questions (asked, id)",
    # The audit trail holds no prompt, argument or result. `run` is the root run.
    """CREATE TABLE audit (
        position {serial}, time {real} NOT NULL, kind TEXT NOT NULL, who TEXT NOT NULL, target TEXT NOT NULL,
        outcome TEXT NOT NULL, topology TEXT NOT NULL, revision {int} NOT NULL, run TEXT, step TEXT, node TEXT,
        version TEXT, elapsed_s {real} NOT NULL, tokens {int} NOT NULL, input_tokens {int}, output_tokens {int},
        cost {real} NOT NULL, detail TEXT NOT NULL)""",
    "CREATE INDEX audit_by_run ON audit (run, position) WHERE run IS NOT NULL",
    # Only a run that is part of a trace has a row. `run` is its number.
    "CREATE TABLE traces (run {int} PRIMARY KEY, trace TEXT NOT NULL)",
    "CREATE INDEX traces_by_trace ON traces (trace, run)",
    # Small state that belongs to no run, such as the evidence in a rollout.
    "CREATE TABLE notes (name TEXT PRIMARY KEY, note {bytes} NOT NULL)",
    *EVENT_TABLES,
]


def check_format(database: Database) -> str | None:
    """Return the name of the deployment in a store, or None if it is empty. A newer format is refused, untouched."""
    if not database.has_table("deployment"):
        return None
    [(name, stored)] = database.query("SELECT name, format FROM deployment")
    if stored > FORMAT:
        raise StoreError(
            f"the store {database.name} has format {stored}, and this rigray reads up to {FORMAT}. Upgrade it."
        )
    return str(name)


def create(database: Database, name: str) -> None:
    # Left to itself, SQLite would give out the positions of the newest rows again once they are deleted.
    serial = database.types["serial"].replace("INTEGER PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")
    with database.transaction():
        for statement in TABLES:
            database.execute(statement.format_map(database.types | {"serial": serial}))
        database.execute("INSERT INTO deployment VALUES (?, ?, 0, '')", [name, FORMAT])
