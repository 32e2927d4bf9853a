"""Logs and traces. Neither ever holds a payload."""
