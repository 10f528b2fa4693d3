"""Zones, gradient flows, debiasing times, and least squares in closed form."""
