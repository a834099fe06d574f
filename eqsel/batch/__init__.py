"""Many modules, safely: supervised workers, the cache, clusters and compiler commands."""
