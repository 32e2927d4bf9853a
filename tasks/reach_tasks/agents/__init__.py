"""Agents written as Python classes."""
