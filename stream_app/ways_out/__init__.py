"""Ways out: consumers of the output topics. They read through `following/`, and know nothing of the worker."""
