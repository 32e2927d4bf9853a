"""Reading, checking and changing a fleet, and who may do what in it."""
