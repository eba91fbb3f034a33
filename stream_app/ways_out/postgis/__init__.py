"""`sink postgis`: a table that stays equal to the current features."""
