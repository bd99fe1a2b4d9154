"""Made-up hardware, images, keys and certificates."""
