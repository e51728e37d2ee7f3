"""A trained policy as files for others: exports and videos."""
