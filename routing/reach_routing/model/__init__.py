"""The things that Reach speaks of: cards, the fleet, plans, steps, orders and outcomes."""
