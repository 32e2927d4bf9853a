"""Rollouts, and the statistics that advance or stop them."""
