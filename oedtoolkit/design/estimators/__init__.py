"""Monte Carlo estimates of information gain and posterior variance."""
