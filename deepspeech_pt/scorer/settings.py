"""The flags of `ds-scorer`."""

DEFAULT_ALPHA, DEFAULT_BETA = 0.93, 1.18
