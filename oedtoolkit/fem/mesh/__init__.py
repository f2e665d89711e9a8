"""Meshes from files, points located in them, and candidate sites."""
