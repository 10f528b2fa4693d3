"""The tables and figures of "When majority rules, minority loses". docs/experiments.md has the commands."""
