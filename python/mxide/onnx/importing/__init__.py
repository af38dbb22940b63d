"""From an ONNX model to a symbol and its weights."""
