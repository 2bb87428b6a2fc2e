"""What `trendlink.flows` offers to Python programs, and the command line calls."""
