"""Jobs that span the engines."""
