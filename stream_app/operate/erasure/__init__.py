"""`erase`: removes a feature and its past, and reports where copies of it remain."""
