"""Sites, noise, observations, requests, models and results: what every other layer speaks."""
