"""Changing the stored fleet: files, registrations, revisions, rollouts and tokens."""
