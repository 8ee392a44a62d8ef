"""From a checked corpus to batches: planning, augmentation and the feature cache."""
