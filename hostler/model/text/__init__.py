"""Reading what users write, and spelling values for them."""
