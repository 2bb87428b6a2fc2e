"""The report's charts, written as SVG. They leave room for each label, and wrap a long one.

A report has up to hundreds of charts, for which matplotlib would need a minute and megabytes.
"""
