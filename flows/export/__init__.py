"""A version's tables as files and, on request, the persons' scores."""
