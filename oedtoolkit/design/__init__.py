"""Criteria and searches. Nothing here solves a PDE."""
