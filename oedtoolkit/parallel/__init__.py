"""Work that MPI ranks share, and errors that reach them all."""
