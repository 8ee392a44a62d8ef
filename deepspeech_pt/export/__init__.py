"""Checkpoints to ONNX and the legacy formats, each verified after writing."""
