"""A user's function and pytree as one normalised program, and losses built from groups of rows."""
