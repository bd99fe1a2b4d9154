"""Operations on hosts, and what their agents report."""
