"""The scheduling core: a state machine that takes facts and returns commands. It does no I/O and reads no clock."""
