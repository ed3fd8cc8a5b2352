"""What the scheduler and a node agree on about a session's turns."""

MAX_HISTORY_TURNS = 200
SUMMARY_KEY = "summarize_history"
"""The key with which a node asks for a rolling summary."""
SUMMARY = "summary"
"""The kind of the call that makes one. Its result is `{text, kept}`: `kept` counts the latest turns that it leaves out."""
