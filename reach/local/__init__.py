"""Running Reach's processes on one machine."""
