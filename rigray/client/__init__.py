"""The handles that users hold: a `Deployment`, and its runs."""
