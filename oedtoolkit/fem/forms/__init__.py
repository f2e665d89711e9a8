"""UFL forms: checked, compiled, assembled and solved with."""
