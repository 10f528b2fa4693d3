"""The step, the loop, run folders, sweeps and the overcost."""
