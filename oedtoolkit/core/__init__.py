"""Sites, noise, results, files and protocols: what every other layer speaks."""
