"""Models at work elsewhere: HTTP, the MLflow registry and ONNX."""
