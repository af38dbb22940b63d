"""From a symbol and its weights to an ONNX model."""
