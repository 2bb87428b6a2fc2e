"""Charts, as plain functions from tables to a figure. Importing one of these modules loads matplotlib."""
