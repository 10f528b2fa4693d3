"""What every layer shares: results, intervals, compilation, and the differences between JAX versions."""
