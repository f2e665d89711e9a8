"""The problem: meshes, the PDE and its derivatives, solvers, priors and sensors."""
