"""Workflows: from what is written to a plan, and each step's params."""
