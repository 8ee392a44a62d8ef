"""Errors, settings, atomic writes and progress."""
