"""The example study: synthetic and small."""
