"""The training loop, its resumable state, its schedule and its reports."""
