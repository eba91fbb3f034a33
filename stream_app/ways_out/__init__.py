"""Ways out: consumers of the output topics. They know nothing of the worker."""
