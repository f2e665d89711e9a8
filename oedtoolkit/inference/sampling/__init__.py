"""Draws from the true posterior, by real solves."""
