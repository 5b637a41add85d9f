"""Language tags, and the writing conventions that follow from them."""

import re

from vocable.errors import VocableError

_TAG = re.compile(r"([a-z]{2,3})(?:-([a-z]{4}))?(?:-([a-z]{2}|[0-9]{3}))?")
_SYNONYMS = {"cmn": "zh", "nb": "no", "tl": "fil"}
_UNSPACED = {"bo", "dz", "ja", "km", "lo", "my", "th", "yue", "zh"}

# From Unicode's CLDR, for the languages whose numbers can be spelled. The others among them write a decimal point.
_DECIMAL_COMMA = re.compile(
    "af|az|be|bg|bs|ca|cs|da|de|el|eo|es|et|ff|fi|fo|fr|hr|hu|hy|id|is|it|ka|kk|kl|ky|lb|lo|lt|lv|mk|nl|nn|no|pl|pt"
    "|ro|ru|se|sk|sl|sq|sr|su|sv|tr|uk|vec|vi"
)
_DECIMAL_POINT_REGIONS = re.compile("(de|it)-CH|de-LI|es-(419|CU|DO|GT|HN|MX|NI|PA|PE|PR|SV|US)")


def language_tag(name: str) -> str:
    """The canonical form of a language's name: "EN_us" gives "en-US"."""
    match = _TAG.fullmatch(name.strip().lower().replace("_", "-")) if isinstance(name, str) else None
    if not match:
        # YAML reads Norwegian's bare `no` as false.
        remedy = "Write Norwegian as 'nb'." if name is False else "Give a code such as 'en', 'pt-BR' or 'zh-Hant'."
        raise VocableError(f"'{name}' is not a language tag. {remedy}")
    language, script, region = match.groups("")
    return "-".join(filter(None, [language, script.title(), region.upper()]))


def base_language(language: str) -> str:
    """The language without its script and region: "pt-BR" gives "pt"."""
    base = language_tag(language).partition("-")[0]
    return _SYNONYMS.get(base, base)


def variants(language: str) -> list[str]:
    """The names under which a library may know a language, the most specific first."""
    base = base_language(language)
    return [*(f"{base}-{subtag}" for subtag in language_tag(language).split("-")[1:]), base]


def is_spaced(language: str) -> bool:
    """Whether the language puts spaces between its words."""
    return base_language(language) not in _UNSPACED or "-Latn" in language_tag(language)


def has_decimal_comma(language: str) -> bool:
    """Whether the language writes 1.234,5 or 1 234,5 where English writes 1,234.5."""
    names = variants(language)
    return bool(_DECIMAL_COMMA.fullmatch(names[-1])) and not any(map(_DECIMAL_POINT_REGIONS.fullmatch, names))
