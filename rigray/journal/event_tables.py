"""The tables of events that have come in, that are on their way out, and that could not be delivered."""

EVENT_TABLES = [
    # `key` is a hash of the idempotency key. `due` is when the scheduler next has something to do about the event.
    # `ordering` is set only while the event has, or waits for, its turn.
    """CREATE TABLE inbox (
        position {serial}, id TEXT NOT NULL UNIQUE, key TEXT, ordering TEXT, status TEXT NOT NULL, run TEXT,
        attempts {int} NOT NULL, due {real}, received {real} NOT NULL, acted {real}, confirmed {real},
        arrival {bytes} NOT NULL)""",
    "CREATE UNIQUE INDEX inbox_by_key ON inbox (key) WHERE key IS NOT NULL",
    "CREATE INDEX inbox_by_due ON inbox (due) WHERE due IS NOT NULL",
    "CREATE INDEX inbox_by_ordering ON inbox (ordering, position) WHERE ordering IS NOT NULL",
    """CREATE TABLE outbox (
        position {serial}, sink TEXT NOT NULL, id TEXT NOT NULL, attempts {int} NOT NULL, due {real} NOT NULL,
        body {bytes} NOT NULL, UNIQUE (sink, id))""",
    "CREATE INDEX outbox_by_due ON outbox (sink, due, position)",
    # A letter is `held`, and not yet shown, while its run may still make the failed call again.
    # `body` is what is shown. Where that is masked, `original` is what a redrive of an outgoing event sends.
    """CREATE TABLE dead_letters (
        position {serial}, id TEXT NOT NULL UNIQUE, run TEXT, held {int} NOT NULL, letter {bytes} NOT NULL,
        body {bytes} NOT NULL, original {bytes})""",
    "CREATE INDEX dead_letters_by_run ON dead_letters (run) WHERE run IS NOT NULL",
]
