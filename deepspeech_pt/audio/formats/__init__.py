"""Recognises audio by its content, decodes it, and notices when some of it is missing."""
