"""The gettext catalogue of the report's texts: writing it for a translator, and reading it back."""

import ast
import re
from collections.abc import Iterator
from gettext import GNUTranslations
from io import BytesIO
from pathlib import Path

from babel import Locale, UnknownLocaleError
from babel.messages import Catalog, Message
from babel.messages.mofile import write_mo
from babel.messages.pofile import PoFileError, read_po, write_po

from trendlink.flows import __version__
from trendlink.flows.report.language import PLACEHOLDER, STUDY, Language
from trendlink.flows.warehouse.files import replacing
from trendlink.schemas.problems import Problem, Refusal

_KEYWORDS = {"tr": 1, "ntr": 2, "noop": 1}  # with the number of their arguments that are texts
_HEADER = """\
# The texts of trendlink's report. Keep each {name} as it is, wherever your language needs it.
# The texts with the context "study" are this study's names, labels, findings and reasons."""
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([_-][A-Za-z0-9]{2,4})*")


def read_translation(path: Path) -> Language:
    """Texts that are blank or marked fuzzy stay English."""
    catalogue = _read(path)
    if not catalogue.locale_identifier:
        fix = 'Add its code to the header, as in "Language: de\\n".'
        raise Refusal(Problem(file=str(path), rule="it names no language", fix=fix))
    for message in _messages(catalogue):
        if message.fuzzy or not all(_forms(message.string)):
            catalogue.delete(message.id, message.context)
    if problems := [problem for message in _messages(catalogue) for problem in _faults(path, message)]:
        raise Refusal(*problems)
    compiled = BytesIO()
    write_mo(compiled, catalogue)
    try:
        translations = GNUTranslations(BytesIO(compiled.getvalue()))
    except ValueError as error:
        fix = "Correct that line of the header, or delete it."
        raise Refusal(Problem(file=str(path), rule=f"its Plural-Forms is wrong ({error})", fix=fix)) from None
    # A language that Babel does not know keeps the English numbers and dates.
    locale = catalogue.locale if isinstance(catalogue.locale, Locale) else Language().locale
    return Language(catalogue.locale_identifier.replace("_", "-"), locale, translations)


def untranslated(language: Language) -> list[str]:
    """The report's own texts that it used, and that stayed English."""
    known = {key[0] if isinstance(key, tuple) else key for key in vars(language.translations)["_catalog"]}
    return [text for context, text in language.used if context is None and text not in known]


def catalogue_at(path: Path) -> Catalog:
    """The catalogue in this file, or a new one: of the language that a .po file is named after."""
    if path.exists():
        return _read(path)
    if path.suffix == ".po" and not _LANGUAGE_CODE.fullmatch(path.stem):
        fix = "Name it after its language, as de.po or pt_BR.po. A name that ends in .pot needs none."
        raise Refusal(Problem(file=str(path), rule="its name is no language's code", fix=fix))
    locale = path.stem.replace("-", "_") if path.suffix == ".po" else None
    return Catalog(locale, header_comment=_HEADER, project="trendlink", version=__version__, fuzzy=False)


def write_template(catalogue: Catalog, language: Language, path: Path) -> None:
    """Add the texts of every branch of the report, and the study's texts that `language` was asked for."""
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        for text in _texts_in(source):
            if text not in catalogue:
                catalogue.add(text, locations=[(source.name, 0)])
    for context, text in language.used:
        if context == STUDY and catalogue.get(text, context) is None:
            catalogue.add(text, context=context)
    for message in _messages(catalogue):
        message.flags.discard("python-format")  # Babel takes "95% interval" for one
    with replacing(path) as draft, draft.open("wb") as file:
        write_po(file, catalogue, width=110, include_lineno=False)


def _texts_in(source: Path) -> Iterator[str | tuple[str, ...]]:
    """From the syntax tree, since Babel's extractor misses a call that stands in another's arguments."""
    calls = [node for node in ast.walk(ast.parse(source.read_bytes())) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: call.lineno):
        arguments = call.args[: _KEYWORDS.get(ast.unparse(call.func), 0)]
        if texts := tuple(str(each.value) for each in arguments if isinstance(each, ast.Constant)):
            yield texts if len(texts) > 1 else texts[0]


def _read(path: Path) -> Catalog:
    fix = "Give a gettext catalogue in UTF-8, such as --template writes."
    try:
        with path.open("rb") as file:
            return read_po(BytesIO(file.read().removeprefix(b"\xef\xbb\xbf")), abort_invalid=True)
    except PoFileError as error:
        rule = "this line does not belong in a .po file, or has too many plural forms"
        raise Refusal(Problem(file=str(path), row=error.lineno + 1, rule=rule, fix=fix)) from None
    except (ValueError, LookupError, UnknownLocaleError) as error:
        raise Refusal(Problem(file=str(path), rule=f"it cannot be read ({error})", fix=fix)) from None


def _messages(catalogue: Catalog) -> list[Message]:
    return [message for message in catalogue if message.id]


def _forms(texts: str | tuple[str, ...] | list[str] | None) -> list[str]:
    return list(texts) if isinstance(texts, tuple | list) else [texts or ""]


def _faults(path: Path, message: Message) -> Iterator[Problem]:
    """A translation must have its text's placeholders, or a figure would drop out of the sentence."""
    if message.context is not None:
        return
    wanted = set(PLACEHOLDER.findall(_forms(message.id)[-1]))
    # A language may have a word of its own for one or two of a thing.
    optional = {"n"} if message.pluralizable else set()
    for text in _forms(message.string):
        if set(PLACEHOLDER.findall(text)) - optional != wanted - optional:
            names = ", ".join(f"{{{name}}}" for name in sorted(wanted)) or "none"
            rule = f"its placeholders must be those of the English text: {names}"
            yield Problem(file=str(path), row=message.lineno, value=text, rule=rule, fix="Correct it.")
