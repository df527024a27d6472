"""What `Model.to_onnx` builds on: a graph builder, and the input encoding as a graph."""
