"""The forms that labels take in a table, one in each file. `choosing.py` says which form a column has."""
