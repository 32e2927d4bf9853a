"""What every other part uses: errors, field types, limits, JSON and expressions."""
