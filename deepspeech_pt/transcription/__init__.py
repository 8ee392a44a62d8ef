"""Recordings of any length and live input, to text, JSON and subtitles."""
