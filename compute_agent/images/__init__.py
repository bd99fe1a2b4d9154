"""The images that this host's guests boot from."""
