"""The archive's stored format: the catalog, the rows and their Parquet files, and the folder or bucket."""
