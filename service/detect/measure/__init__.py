"""Stage 2: a statistic from each signal. A signal changes only its own windows."""
