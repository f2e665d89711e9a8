"""Bounds on a design's value, from solves of the full nonlinear PDE."""
