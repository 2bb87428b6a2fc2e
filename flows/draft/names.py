"""What PISA, TIMSS, NAEP and people in general call their columns. The first name that a file has counts."""

PERSONS = (
    "CNTSTUID",
    "StIDStd",
    "IDSTUD",
    "person",
    "person_id",
    "student",
    "student_id",
    "pid",
    "id",
    "personid",
    "studentid",
    "subject",
    "subject_id",
    "candidate",
    "candidate_id",
    "user_id",
)
SCHOOLS = ("CNTSCHID", "SCHOOLID", "IDSCHOOL", "SCRPSU", "school", "school_id", "cluster")
COUNTRIES = ("CNT", "CTY", "country", "IDCNTRY")  # names before numbers
WEIGHTS = ("W_FSTUWT", "TOTWGT", "ORIGWT", "weight", "weights", "wgt", "wt", "pweight", "student_weight")
SEXES = ("ST004D01T", "ST04Q01", "ITSEX", "DSEX", "sex", "gender", "female")
FORMS = ("BOOKID", "IDBOOK", "form", "form_id", "test_form", "booklet", "booklet_id", "version")
ZONES, HALVES = ("JKZONE",), ("JKREP",)
FAY = ("W_FSTURWT", "W_FSTR")  # the stems of the replicate weights
ROLES = (*PERSONS, *SCHOOLS, *COUNTRIES, *WEIGHTS, *SEXES, *FORMS, *ZONES, *HALVES)

LONG_ITEMS = ("item", "item_id", "itemid", "item_name", "variable")
LONG_RESPONSES = ("response", "resp", "value", "score", "answer", "code")
# Columns of a long file that describe its items, by the item table's column.
ITEM_ATTRIBUTES = {
    "domain": ("domain", "subject_area", "subtest", "test", "scale", "dimension"),
    "testlet": ("testlet", "task", "unit", "stimulus", "passage"),
}
KEYS = r"(?i)key|gabarito|solution"  # in the name of a column that holds a string of keys

# A programme's name for an item has a subject and a number that last, and letters for the mode or the
# kind of coding that change. In TIMSS a further letter marks a second marker (R) or an agreement flag (I).
ITEMS = {
    "TIMSS": r"(?P<subject>[MS])(?:[A-Z](?P<marker>[RI])?|0)(?P<unit>\d\d\w\d\d)(?P<part>[A-Z]{0,2})",
    "PISA": r"(?P<mode>[CDP])?(?P<subject>[MRSF])(?P<unit>[A-Z]?\d\w\w)"
    r"(?P<question>Q\d\d)(?P<part>[A-Z]{0,3})",
    "NAEP": r"(?P<mode>)(?P<subject>[MR])(?P<unit>[0-7]\d{3})(?P<question>\d\d)(?P<part>)",
}
DOMAINS = {"M": "mathematics", "R": "reading", "S": "science", "F": "financial literacy"}

# One plausible value. The columns that differ only in `number` are one scale's values.
PLAUSIBLE_VALUES = (
    r"(?P<before>.*?PV[_.]?)(?P<number>\d{1,2})(?P<after>(?:\D.*)?)",
    r"(?P<before>(?:.*[_.])?PV[_.]?\D+)(?P<number>\d{1,2})(?P<after>)",
    r"(?P<before>.*plausible\D*)(?P<number>\d{1,2})(?P<after>\D*)",
    r"(?P<before>[AB]S[MSR][A-Z]{3}0)(?P<number>[1-5])(?P<after>)",
    r"(?P<before>[A-Z]RP(?:S\d|CM))(?P<number>\d{1,2})(?P<after>)",
)
# The overall scale of each subject, by the letters in its values' names.
OVERALL_SCALES = {
    "mathematics": r"MATH|SMMAT|MRPCM",
    "reading": r"READ|SRREA|RRPCM",
    "science": r"SCIE|SSSCI|SRPCM",
    "financial literacy": r"FLIT",
}
# Other measures of achievement: benchmarks, levels, raw and scaled scores, and flags that rest on them.
ACHIEVEMENT = (
    r"(?i)IBM\d\d$|^[MS][A-Z]\d\d[A-Z]{3}$|LOWP$|NRSC$|STDR$|SCR$|"
    r"(?:^|[_. ])(?:pv|wle|eap|mle|theta|ability|total|sum|raw|rank)"
    r"(?:$|[_. \d])|score|proficien|benchmark|achiev|plausible"
)
# Identifiers, weights and other columns of the sampling design or the administration.
ADMINISTRATION = (
    r"(?i:^id|[_. ]id$|weight|wgt|wt\d*$|^w_|^jk|^repgrp|psu$|"
    r"^unit$|^wvarstrr$|^ver_dat$|^version$|date$)|ID$"
)
