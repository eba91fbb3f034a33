"""`--output FILE`: a command's JSON Lines as a file for a GIS or a spreadsheet."""
