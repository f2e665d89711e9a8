"""What the PDE solves leave behind, from which any design can be valued."""
