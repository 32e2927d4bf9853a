"""Those who call in: their tokens and sessions, and agents' registrations, replies, messages and nested calls."""
