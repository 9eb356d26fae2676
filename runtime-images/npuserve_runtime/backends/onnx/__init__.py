"""ONNX Runtime. The registry imports `options`, so nothing is imported here."""
