"""Array types, the exception, printing, names and threads: what every other package uses."""
