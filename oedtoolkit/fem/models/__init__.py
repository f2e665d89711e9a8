"""A Problem, and the model that it compiles to."""
