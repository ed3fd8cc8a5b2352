"""The `TopologyGraph`: building it, reading it from files, checking it, editing it, and freezing it into a revision."""
