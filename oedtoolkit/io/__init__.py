"""Users' tables, and the files that the toolkit stores."""
