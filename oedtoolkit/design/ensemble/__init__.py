"""Values of designs from raw simulations, with no derivative and no training."""
