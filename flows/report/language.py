"""The report's language: each of its texts passes through `tr`, `ntr` or `stored`, and each number through
`number`. Without a translation they are English.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from gettext import NullTranslations

from babel import Locale
from babel.numbers import get_decimal_symbol, get_group_symbol

PLACEHOLDER = re.compile(r"\{(\w+)\}")
STUDY = "study"  # the gettext context of the texts that come from the warehouse


@dataclass(frozen=True, eq=False)
class Language:
    tag: str = "en"
    locale: Locale = field(default_factory=lambda: Locale("en", "GB"))
    translations: NullTranslations = field(default_factory=NullTranslations)
    # The context and English of each text that was asked for, in order.
    used: dict[tuple[str | None, str], None] = field(default_factory=dict)

    @cached_property
    def symbols(self) -> dict[int, str]:
        local = {".": get_decimal_symbol(self.locale), ",": get_group_symbol(self.locale), "-": "−"}
        return {ord(english): symbol for english, symbol in local.items()}


_CURRENT: ContextVar[Language] = ContextVar("language")


@contextmanager
def writing_in(language: Language) -> Iterator[None]:
    token = _CURRENT.set(language)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def current() -> Language:
    return _CURRENT.get()


def noop(text: str) -> str:
    """Marks a constant for the catalogue. It goes through `tr` where it is used."""
    return text


def tr(text: str, /, **values: object) -> str:
    """The translation, with each {name} filled in."""
    current().used[None, text] = None
    return _filled(current().translations.gettext(text), values)


def ntr(singular: str, plural: str, count: int, /, **values: object) -> str:
    """Likewise, in the form for this count, which is also the value of {n}."""
    current().used[None, singular] = None
    return _filled(current().translations.ngettext(singular, plural, count), {"n": number(count)} | values)


def stored(text: str) -> str:
    """The translation of a name, label, finding or reason from the warehouse."""
    if not any(letter.isalpha() for letter in text):
        return text
    current().used[STUDY, text] = None
    return current().translations.pgettext(STUDY, text)


def _filled(text: str, values: dict[str, object]) -> str:
    # Not str.format, with which a translation could reach into the values' attributes.
    return PLACEHOLDER.sub(lambda match: str(values[match[1]]), text)


def number(value: float, digits: int = 0, signed: bool = False) -> str:
    sign = "+" if signed and round(value, digits) else ""
    return f"{value:{sign}z,.{digits}f}".translate(current().symbols)


def constant(value: float) -> str:
    """A setting, with the digits that it has."""
    return f"{value:.10g}".translate(current().symbols)


def listed(names: Iterable[str], most: int | None = None) -> str:
    words = list(names)
    if most is not None and len(words) > most + 1:
        words = [*words[:most], ntr("{n} other", "{n} others", len(words) - most)]
    if len(words) < 2:
        return "".join(words)
    return tr("{others} and {last}", others=", ".join(words[:-1]), last=words[-1])


def quoted(name: str) -> str:
    return tr("“{name}”", name=name)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(clause: str) -> str:
    """A stored clause as a sentence."""
    text = capital(stored(clause))
    return text if text.endswith((".", "!", "?", "。")) else f"{text}."
