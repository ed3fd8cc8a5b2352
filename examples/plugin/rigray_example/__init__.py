"""An example plugin for rigray: the node type `excerpt`, and the tool type `sqlite_query`."""
