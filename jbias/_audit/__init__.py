"""A table in, findings and a report out."""
