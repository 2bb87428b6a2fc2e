"""What a warehouse holds: the private steps, and the file of results."""
