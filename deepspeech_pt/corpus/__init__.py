"""Manifest readers, the data check, the index and the importers."""
