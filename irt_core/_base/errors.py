"""The one exception by which irt_core refuses."""


class IrtError(ValueError):
    """Input or a fit that cannot give a trustworthy result. The message names the cause and a remedy."""
