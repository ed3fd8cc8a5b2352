"""The durable record of runs and revisions."""
