"""Learning which agent is better: rollouts, their judge, and adaptive routes."""
