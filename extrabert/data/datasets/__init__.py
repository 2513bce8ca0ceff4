"""Loaders for public data sets, and the demo's toy data."""
