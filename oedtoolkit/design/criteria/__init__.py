"""What a design is worth, at one noise setting and at the worst."""
