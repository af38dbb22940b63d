"""The rules for ONNX's operators. One that gives None leaves its node to the standard's definition."""

from . import arrange, convolution, elementwise, indexing, nn, recurrent, reduce, resize

__all__ = ["arrange", "convolution", "elementwise", "indexing", "nn", "recurrent", "reduce", "resize"]
