"""From a model in torch to ONNX graphs, or to a `transformers` checkpoint."""
