"""What the async workers load. Each imports only its own system, so that its memory is its own."""
