"""What each format of mesh file holds, as plain arrays on one rank."""
