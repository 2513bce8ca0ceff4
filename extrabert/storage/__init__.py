"""Saved folders: atomic writes, locks, digests and consistent reads."""
