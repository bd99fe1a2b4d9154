"""What `hostler drain` and `hostler rebalance` share."""
