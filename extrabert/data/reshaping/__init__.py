"""Layouts that any format may hold, turned into a plain table with a row for each text."""
