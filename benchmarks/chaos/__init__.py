"""Breaks a deployment on purpose, under load, and checks from outside that the guarantees hold. Linux only."""
