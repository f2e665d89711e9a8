"""Bounds on a design's worth, from real solves."""
