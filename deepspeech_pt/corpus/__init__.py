"""From manifests to a checked index of rows."""
