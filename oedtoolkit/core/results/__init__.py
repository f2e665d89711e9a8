"""What the toolkit hands back, and how it prints."""
