"""A server's life as a transition table. It has no I/O, clock or randomness of its own."""
