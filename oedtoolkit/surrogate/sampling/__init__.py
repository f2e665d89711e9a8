"""Draws from the learned density, before and after readings."""
