"""Aids for testing topologies."""
