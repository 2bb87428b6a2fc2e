"""Responses and item parameters, and the tables that they are read from."""
