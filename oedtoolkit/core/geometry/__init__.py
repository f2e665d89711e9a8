"""Domains and functions on them as plain arrays, with no finite-element library."""
