"""The commands. Each module has `register(commands)`, and imports what is slow late, so that `--help` is quick."""
