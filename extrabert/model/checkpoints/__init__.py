"""Reading and writing an encoder's files, in the hub's layout and under its weight names."""
