"""A memory's tables, and the number of their format."""

from rigray.errors import StoreError
from rigray.journal.database import Database

FORMAT = 1
BLOCK = 4096
"""Passages are indexed in blocks of so many ids. Ids are never used twice."""

_TABLES = [
    # `next_id` numbers passages and documents, and `clock` orders writes.
    """CREATE TABLE rigray_memory (
        format {int} PRIMARY KEY, model {text}, dimension {int}, next_id {int} NOT NULL, clock {int} NOT NULL)""",
    # A document's passages have the ids from its own onwards. `version` is empty if it has none.
    """CREATE TABLE documents (
        id {int} PRIMARY KEY, source {text} NOT NULL, version {text} NOT NULL, pending {int} NOT NULL,
        latest {int} NOT NULL, clock {int} NOT NULL, size {int} NOT NULL, digest {text} NOT NULL, added {real} NOT NULL,
        expires {real}, author {text} NOT NULL, metadata {bytes} NOT NULL, UNIQUE (source, version, pending))""",
    "CREATE TABLE labels (document {int} NOT NULL, label {text} NOT NULL, PRIMARY KEY (document, label)) {only_key}",
    "CREATE INDEX labels_by_label ON labels (label)",
    """CREATE TABLE passages (
        id {int} PRIMARY KEY, document {int} NOT NULL, heading {text} NOT NULL, text {text} NOT NULL)""",
    # `stamp` changes whenever a block's passages do.
    """CREATE TABLE blocks (
        block {int} PRIMARY KEY, passages {int} NOT NULL, terms {int} NOT NULL, stamp {int} NOT NULL)""",
    """CREATE TABLE postings (
        term {text} NOT NULL, block {int} NOT NULL, entries {bytes} NOT NULL, PRIMARY KEY (term, block))""",
]


def check_format(database: Database) -> bool:
    """Say whether a database holds a memory. A newer format is refused, untouched."""
    if not database.has_table("rigray_memory"):
        return False
    [(stored,)] = database.query("SELECT format FROM rigray_memory")
    if stored > FORMAT:
        raise StoreError(
            f"the memory in {database.name} has format {stored}, and this rigray reads up to {FORMAT}. Upgrade it."
        )
    return True


def create(database: Database) -> None:
    with database.transaction():
        for statement in _TABLES:
            database.execute(statement.format(**database.types))
        database.execute("INSERT INTO rigray_memory VALUES (?, NULL, NULL, 1, 0)", [FORMAT])
