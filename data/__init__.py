"""The two example studies: synthetic and small."""
