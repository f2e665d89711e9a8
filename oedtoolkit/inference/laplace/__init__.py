"""The MAP point, and the Gaussian approximation around it."""
