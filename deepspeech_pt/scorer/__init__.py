"""Estimating, packaging and reading language models."""
