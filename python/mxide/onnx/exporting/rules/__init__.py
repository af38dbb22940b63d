"""The rules for operators that have a kernel of their own, or a counterpart in ONNX that runtimes have one for."""

from . import arrange, convolution, detection, indexing, nn, random, reduce, sequence, vision

__all__ = ["arrange", "convolution", "detection", "indexing", "nn", "random", "reduce", "sequence", "vision"]
