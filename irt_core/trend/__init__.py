"""From calibrations to a trend with every source of error."""
