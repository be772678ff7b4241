"""From a model to an engine. It needs onnx to build, and never torch."""
