"""The stages of a run. Each is a function of its plan and its folder: see `pipeline.py`."""
