"""Test reports, scorer tuning and the ranking of mislabelled rows."""
