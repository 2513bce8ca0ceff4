"""From a table of cells to examples: its header, its columns and its labels."""
