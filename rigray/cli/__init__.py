"""The `rigray` command."""
