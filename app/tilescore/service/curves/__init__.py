"""A run's curves, over all its tiles or on a slice."""
