"""What runs inside a node's actor: the `Context`, and the built-in node types."""
