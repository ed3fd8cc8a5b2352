"""The journal's tables, and the number of their format."""

from rigray.errors import StoreError
from rigray.journal.database import Database

FORMAT = 1

# Each table has a primary key, without which a PostgreSQL that publishes its changes refuses updates.
_TABLES = [
    """CREATE TABLE deployment (
        name {text} PRIMARY KEY, format {int} NOT NULL, epoch {int} NOT NULL, owner {text} NOT NULL)""",
    "CREATE TABLE revisions (number {int} PRIMARY KEY, change {bytes} NOT NULL, revision {bytes} NOT NULL)",
    "CREATE TABLE bundles (digest {text} PRIMARY KEY, bundle {bytes} NOT NULL)",
    # `header` is the run's Header. `wake` is when a parked run has something to do by itself.
    """CREATE TABLE runs (
        number {int} PRIMARY KEY, id {text} NOT NULL UNIQUE, status {text} NOT NULL, revision {int} NOT NULL,
        key {text}, session {text}, root {text}, created {real} NOT NULL, ended {real}, wake {real},
        header {bytes} NOT NULL, output {bytes}, failure {bytes}, failed_node {text})""",
    "CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL",
    "CREATE INDEX runs_by_session ON runs (session, number) WHERE session IS NOT NULL",
    "CREATE INDEX runs_by_root ON runs (root, number) WHERE root IS NOT NULL",
    "CREATE INDEX runs_by_wake ON runs (wake) WHERE wake IS NOT NULL",
    "CREATE INDEX runs_by_status ON runs (status, number) WHERE status != 'succeeded'",
    "CREATE INDEX runs_by_failed_node ON runs (failed_node, number) WHERE failed_node IS NOT NULL",
    # One row holds the records that one commit added to one run.
    """CREATE TABLE records (
        position {rowid}, run {int} NOT NULL, records {bytes} NOT NULL, {key} (run, position))""",
    "CREATE TABLE blobs (digest {bytes} PRIMARY KEY, value {bytes} NOT NULL)",
    "CREATE TABLE blob_uses (run {int} NOT NULL, digest {bytes} NOT NULL, PRIMARY KEY (run, digest)) {only_key}",
    "CREATE INDEX blob_uses_by_digest ON blob_uses (digest)",
    # The ids of each fork and of the run that it was made from.
    "CREATE TABLE forks (run {text} PRIMARY KEY, source {text} NOT NULL)",
    "CREATE INDEX forks_by_source ON forks (source)",
    # The numbers of deleted runs whose records and blobs have yet to go.
    "CREATE TABLE pruned (run {int} PRIMARY KEY)",
    """CREATE TABLE questions (
        id {text} PRIMARY KEY, run {text} NOT NULL, root {text} NOT NULL, step {text} NOT NULL,
        call {text} NOT NULL, kind {text} NOT NULL, asked {real} NOT NULL, question {bytes} NOT NULL,
        UNIQUE (run, step, call))""",
    "CREATE INDEX questions_by_root ON questions (root)",
    "CREATE INDEX questions_by_age ON questions (asked, id)",
    # The audit trail holds no prompt, argument or result. `run` is the root run.
    """CREATE TABLE audit (
        position {serial}, time {real} NOT NULL, kind {text} NOT NULL, who {text} NOT NULL, target {text} NOT NULL,
        outcome {text} NOT NULL, topology {text} NOT NULL, revision {int} NOT NULL, run {text}, step {text},
        node {text}, version {text}, elapsed_s {real} NOT NULL, tokens {int} NOT NULL, input_tokens {int},
        output_tokens {int}, cost {real} NOT NULL, detail {text} NOT NULL)""",
    "CREATE INDEX audit_by_run ON audit (run, position) WHERE run IS NOT NULL",
    # Only a run that is part of a trace has a row. `run` is its number.
    "CREATE TABLE traces (run {int} PRIMARY KEY, trace {text} NOT NULL)",
    "CREATE INDEX traces_by_trace ON traces (trace, run)",
    # Small state that belongs to no run, such as the evidence in a rollout.
    "CREATE TABLE notes (name {text} PRIMARY KEY, note {bytes} NOT NULL)",
    # `key` is a hash of the idempotency key. `due` is when the scheduler next has something to do about the event.
    # `ordering` is set only while the event has, or waits for, its turn.
    """CREATE TABLE inbox (
        position {serial}, id {text} NOT NULL UNIQUE, key {text}, ordering {text}, status {text} NOT NULL, run {text},
        attempts {int} NOT NULL, due {real}, received {real} NOT NULL, acted {real}, confirmed {real},
        arrival {bytes} NOT NULL)""",
    "CREATE UNIQUE INDEX inbox_by_key ON inbox (key) WHERE key IS NOT NULL",
    "CREATE INDEX inbox_by_due ON inbox (due) WHERE due IS NOT NULL",
    "CREATE INDEX inbox_by_ordering ON inbox (ordering, position) WHERE ordering IS NOT NULL",
    """CREATE TABLE outbox (
        position {serial}, sink {text} NOT NULL, id {text} NOT NULL, attempts {int} NOT NULL, due {real} NOT NULL,
        body {bytes} NOT NULL, UNIQUE (sink, id))""",
    "CREATE INDEX outbox_by_due ON outbox (sink, due, position)",
    # A letter is `held`, and not yet shown, while its run may still make the failed call again.
    # `body` is what is shown. Where that is masked, `original` is what a redrive of an outgoing event sends.
    """CREATE TABLE dead_letters (
        position {serial}, id {text} NOT NULL UNIQUE, run {text}, held {int} NOT NULL, letter {bytes} NOT NULL,
        body {bytes} NOT NULL, original {bytes})""",
    "CREATE INDEX dead_letters_by_run ON dead_letters (run) WHERE run IS NOT NULL",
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
    with database.transaction():
        for statement in _TABLES:
            database.execute(statement.format_map(database.types))
        database.execute("INSERT INTO deployment VALUES (?, ?, 0, '')", [name, FORMAT])
