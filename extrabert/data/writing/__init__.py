"""Write a table's rows again, with more columns. There is a file for each format, and `output.py` chooses."""
