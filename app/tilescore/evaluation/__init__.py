"""The one driver that offline scoring and workers share."""
