"""What Hostler's services share, and its command line."""
