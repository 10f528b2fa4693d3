"""Arithmetic with every rounding error counted, over normalised programs."""
