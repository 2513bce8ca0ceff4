"""`eb.distil`: a smaller model that learns a trained one's answers (Hinton et al. 2015)."""

from extrabert.distillation.distil import distil

__all__ = ["distil"]
