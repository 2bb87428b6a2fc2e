"""The options of every method, validated before anything is fitted."""
