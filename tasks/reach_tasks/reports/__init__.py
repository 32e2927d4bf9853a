"""What operators are shown: doctor, stats, traces and the agent list."""
