"""A run's outputs: results files, subtitles, charts, simulations and the heat test."""
