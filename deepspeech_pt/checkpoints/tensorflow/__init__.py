"""DeepSpeech's model files, to and from plain arrays."""
