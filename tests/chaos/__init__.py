"""Real brokers and workers under steady load and one fault after another. `make chaos` runs the full form."""
