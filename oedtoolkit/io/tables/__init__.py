"""CSV files: cells, numbers, and the sites and readings that they list."""
