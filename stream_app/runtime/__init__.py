"""The live path around the core: the Faust worker, and the takeover and commit of a partition."""
