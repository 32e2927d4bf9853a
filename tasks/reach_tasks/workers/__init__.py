"""A worker process: its pool and intake, and the loops that run beside them."""
