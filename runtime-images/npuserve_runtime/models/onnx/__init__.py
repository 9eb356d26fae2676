"""Reads and rewrites ONNX files."""
