"""Finds and reads stored models: ours, DeepSpeech's and Hugging Face's."""
