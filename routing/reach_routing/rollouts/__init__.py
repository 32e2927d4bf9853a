"""Rollouts, and the judge that moves them."""
