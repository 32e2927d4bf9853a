"""The files that run a fleet in containers."""
