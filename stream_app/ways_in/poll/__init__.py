"""`poll`: fetching a feed again and again."""
