"""What people write: cards, routes and policies, and how they are read, checked and indexed."""
