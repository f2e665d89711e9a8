"""Time stepping, with the exact derivatives of the discrete scheme."""
