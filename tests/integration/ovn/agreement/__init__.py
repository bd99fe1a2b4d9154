"""`hostler reach` and `ovn-trace`, asked the same questions about random clouds."""
