"""Alphabets, normalisation and error rates."""
