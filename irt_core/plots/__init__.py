"""The results' charts, as plain functions from tables to a figure. All but `tables` load matplotlib."""
