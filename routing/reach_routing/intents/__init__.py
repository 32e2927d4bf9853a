"""Matching a sentence to a capability. All but `wording` and `scoring` needs the extra `text`."""
