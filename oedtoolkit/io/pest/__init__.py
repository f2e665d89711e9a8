"""The files of PEST and PEST++: control files, matrices and prior uncertainties."""
