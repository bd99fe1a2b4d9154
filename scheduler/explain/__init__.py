"""Says why a request was refused, and what would fit."""
