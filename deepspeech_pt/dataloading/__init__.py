"""From a checked corpus to batches: the sampler, the loader, augmentation and the feature cache."""
