"""`serve`: a run's model behind an HTTP interface. Needs the extra `serve`."""
