"""Work of Reach's own, done in the control pool as steps of the agent `reach.control`."""
