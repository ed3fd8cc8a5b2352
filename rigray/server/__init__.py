"""The HTTP server that runs in a deployment's ingress."""
