"""ds-align: from recordings and their untimed texts to training rows, subtitles and tiers."""
