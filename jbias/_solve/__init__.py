"""Finding critical points and following their branches, in plain floats. A proof trusts only `Curvature`."""
