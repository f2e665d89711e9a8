"""The joint density of the codes: a transport map and an energy-based model."""
