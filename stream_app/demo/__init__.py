"""The demo: a generated fleet, real processes, and a check of what comes out."""
