"""What happens to a step next: when it is ready, after an attempt, and on a retry."""
