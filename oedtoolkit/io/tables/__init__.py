"""Users' tables: cells, numbers, and the sites and readings that they list."""
