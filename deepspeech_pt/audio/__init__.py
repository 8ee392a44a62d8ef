"""Decoding, resampling and features."""
