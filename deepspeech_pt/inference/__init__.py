"""Transcription with a trained model: clips, streams and long recordings."""
