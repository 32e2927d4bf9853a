"""Changing a live fleet, and seeing how it does."""
