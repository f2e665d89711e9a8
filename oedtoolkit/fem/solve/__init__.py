"""The discrete PDE, its derivatives, and Newton's method."""
