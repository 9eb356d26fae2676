"""`npuserve compile`: an ONNX file becomes an artifact with one NPU binary for each shape."""
