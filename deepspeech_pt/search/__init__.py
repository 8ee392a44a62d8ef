"""Finds words in recordings, from an index of what the network heard in them."""
