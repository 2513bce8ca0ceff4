"""One reader for each file format. Each returns a `Table`, and `opening.py` chooses among them."""
