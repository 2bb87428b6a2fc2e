"""How the columns of a stored table are rounded in a publication: see docs/disclosure.md."""

from enum import Enum, auto


class Rounding(Enum):
    """What a column holds. flows/warehouse/publication.py has the rule for each."""

    EXACT = auto()  # it says nothing about a person: a name, a setting, a count of items
    WITHHELD = auto()  # NULL in a publication, since no rounding makes it both safe and useful
    PERSONS = auto()  # a count of persons
    FIGURE = auto()  # a reported figure: in points, or a share where the row's `statistic` is one
    ERROR = auto()  # the error of such a figure
    P_VALUE = auto()  # the test of such a figure
    DIGITS = auto()  # to two significant digits, as degrees of freedom are
    DIAGNOSTIC = auto()  # in points, and no reported figure
    LOGIT = auto()  # on the scale of ability, as item parameters are
    PROPORTION = auto()  # a share of an item's persons, a correlation, or a difference of probabilities
    DRIFT = auto()  # a difference of probabilities, or the test statistic that the row's `statistic` names
    EXCLUSION = auto()  # the message of the row's `exclusion`, which can quote a score or a slope
