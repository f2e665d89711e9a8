"""From the files that another simulator leaves to a study or an ensemble."""
