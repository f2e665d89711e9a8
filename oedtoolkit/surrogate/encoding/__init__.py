"""Functions as short codes: by proper orthogonal decomposition, or by neural representations."""
