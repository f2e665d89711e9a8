"""What sensors read from a solution, with exact derivatives."""
