"""The base class of metrics, their registry, and the built-in ones."""

from tilescore.metrics import builtin, registry

registry.BUILT_IN.update(builtin.BUILT_IN)
