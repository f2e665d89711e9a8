"""Which designs are allowed, and how the best is found."""
