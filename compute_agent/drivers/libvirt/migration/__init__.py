"""Moving guests between hosts."""
