"""The probe: one pass of the frozen encoder, and a linear head fitted to its vectors. Start at `probes.py`."""
