"""Plans drains and rebalances, and measures headroom. It writes nothing."""
