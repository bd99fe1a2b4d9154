"""Topics, wire formats and transports."""
