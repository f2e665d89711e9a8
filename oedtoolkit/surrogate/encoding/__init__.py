"""Functions as short codes, by implicit neural representations."""
