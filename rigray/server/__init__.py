"""The ingress: the HTTP API of a deployment, and the handle that reaches it by URL."""
