"""Image files, as conductors and agents both handle them."""
