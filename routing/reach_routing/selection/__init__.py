"""Which agent gets a step."""
