"""Hessians and what is read from them, in plain floats."""
