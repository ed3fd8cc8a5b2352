"""What the scheduler and a node agree on about a session's turns."""

MAX_HISTORY_TURNS = 200
SUMMARY = "summary"
"""The kind of the call whose result sums up all earlier turns, and the key under which the last of them then has it."""
