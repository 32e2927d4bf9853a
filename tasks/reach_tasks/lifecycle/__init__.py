"""A task from its submission to its end, and what people and agents do to it on the way."""
