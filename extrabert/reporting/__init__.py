"""The report of a training run, and its HTML page."""

from extrabert.reporting.report import Report

__all__ = ["Report"]
