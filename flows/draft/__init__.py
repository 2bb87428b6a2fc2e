"""Drafts a study from its data files, with a question wherever it had to guess."""
