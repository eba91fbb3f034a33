"""`poll`: fetches a feed over HTTP at an interval, and sends its records as events or as snapshots."""
