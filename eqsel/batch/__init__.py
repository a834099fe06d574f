"""Many modules, safely: supervised workers, the cache and clusters."""
