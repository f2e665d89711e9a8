"""What readings say of the unknowns. It sees a model only through `core.model`."""
