"""Trying a candidate on copies of real steps: stored ones for `reach compare`, live ones for a rollout."""
