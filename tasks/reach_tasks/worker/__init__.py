"""What a worker does: an attempt, and a file for each background loop."""
