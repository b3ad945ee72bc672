"""A policy as an ONNX graph, made by tracing the code that the Agent runs."""
