"""The density of the codes: regressions, a transport map, an energy, and chains that draw it."""
