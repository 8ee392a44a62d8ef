"""What a model is, and the files that hold one. Nothing here needs torch."""
