"""The adjoint engine: MAP points, spectra, Laplace posteriors and studies."""
