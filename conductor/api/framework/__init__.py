"""What all three APIs share: routing, parsing, policy, limits and errors."""
