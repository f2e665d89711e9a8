"""The surrogate engine: implicit neural representations, coupled by an energy-based model."""
