"""A proven bound on the value of every allowed design of a study."""
