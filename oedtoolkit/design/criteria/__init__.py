"""Design criteria, at one noise setting and in the worst case."""
