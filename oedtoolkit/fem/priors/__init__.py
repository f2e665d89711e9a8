"""Priors on fields and vectors, joined into one Gaussian vector z."""
