"""Tools: their contracts at run time, and the adapters that call HTTP endpoints and MCP servers."""
