"""Embeddings with `runtime.task`, beside the same ONNX file behind BentoML."""
