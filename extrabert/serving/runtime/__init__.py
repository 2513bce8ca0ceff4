"""An exported model on ONNX Runtime or OpenVINO. Nothing here imports torch."""

from extrabert.serving.runtime.model import ExportedModel

__all__ = ["ExportedModel"]
