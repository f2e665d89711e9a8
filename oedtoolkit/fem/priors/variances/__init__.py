"""The ways to find or estimate the variance of an elliptic field at every node."""
