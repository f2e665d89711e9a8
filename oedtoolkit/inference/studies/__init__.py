"""Linearising a model at many points, to make a study."""
