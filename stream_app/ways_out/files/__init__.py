"""`--output FILE`: converting a command's JSON Lines into a file for a GIS or a spreadsheet."""
