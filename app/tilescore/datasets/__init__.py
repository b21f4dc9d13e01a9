"""Folders, archives, pairing, `tiles.csv`, and cutting scenes into tiles."""
