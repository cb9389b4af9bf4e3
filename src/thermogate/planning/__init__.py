"""Estimating peak memory and choosing a tier. Integer arithmetic, no I/O."""
