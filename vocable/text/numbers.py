"""Numbers as words, by Unicode's rules for each language."""

from contextlib import suppress
from functools import cache

import regex
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from vocable.errors import VocableError
from vocable.text.languages import base_language, has_decimal_comma, is_spaced, variants

_LONGEST_AMOUNT = 15  # digits; the rules look numbers up as floats, which are exact up to here
_LONGEST_UNGROUPED = 9  # longer runs without separators are telephone or serial numbers
_RULE_FILES = {"zh-TW": "zh_Hant", "zh-HK": "zh_Hant"}
# Here Unicode's rules name tenths and hundredths, which unicode-rbnf garbles, or write a sign and not a word.
_DECIMAL_MARKS = {"ja": "点", "kk": " бүтін ", "ky": " бүтүн ", "ru": " запятая "}
_FAULTY_RULES = ("ga", "sl", "zu")  # they give different numbers the same name, like 2000 and 3000 in Slovene
_SHORT_SCALES = {"k": " thousand", "m": " million", "b": " billion", "t": " trillion"}  # as in $5m or £2bn
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
}


def spell_numbers(text: str, language: str) -> str:
    """`text` with its digits in words."""
    return _speller(language).spell(text) if regex.search(r"\d", text) else text


def spell_if_possible(text: str, language: str) -> str:
    """The same, but digits stay where the language has no rules for them."""
    with suppress(VocableError):
        return spell_numbers(text, language)
    return text


@cache
def _speller(language: str) -> "_Speller":
    for name in variants(language):
        # Not every listed language loads: some files only refer to another.
        with suppress(ValueError):
            rules = RbnfEngine.for_language(_RULE_FILES.get(name, name.replace("-", "_")))
            if rules.rulesets and name not in _FAULTY_RULES:
                return (_EnglishSpeller if base_language(language) == "en" else _Speller)(rules, language)
    raise _unreadable("Numbers", language)


def _unreadable(what: str, language: str) -> VocableError:
    return VocableError(f"{what} cannot be spelled in '{language}'. Write in words, or set text.numbers=keep.")


class _Speller:
    """Signed, grouped and decimal numbers in any language."""

    def __init__(self, rules: RbnfEngine, language: str) -> None:
        self.rules, self.language = rules, language
        self.gap = " " if is_spaced(language) else ""
        mark, group = (",", r"[. \u00a0\u202f'’]") if has_decimal_comma(language) else (r"\.", "[,'’]")
        # Indian grouping, as in 12,34,567, has pairs before the last three digits.
        whole = rf"(?!0)\d{{1,3}}(?:(?:,\d\d)*{group}\d{{3}})+(?!\d)|\d+"
        self.sign = r"(?P<minus>(?<![\w.,%)-])[-−])?" if self.gap else r"(?P<minus>(?<![\d\p{Latin}])[-−])?"
        # A date or a version, like 1.2.3, has no decimals.
        self.amount = rf"(?P<whole>{whole})(?:(?<!\d{mark}\d+){mark}(?P<fraction>\d+)(?!{mark}?\d))?"
        self.number = regex.compile(self.sign + self.amount)

    def spell(self, text: str) -> str:
        return self.number.sub(lambda match: self.set_apart(self.say_amount(match), match), text)

    def set_apart(self, words: str, match: regex.Match[str]) -> str:
        """Keep `words` clear of the letters around the number, as in "mp3"."""
        before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
        return self.gap * before.isalnum() + words + self.gap * after.isalpha()

    def say_amount(self, match: regex.Match[str]) -> str:
        words = self.say_whole(match["whole"])
        if match["fraction"]:
            words += self.decimal_mark() + self.say_digits(match["fraction"])
        # Some languages put their word for minus after the number.
        return self.say(-7).replace(self.say(7), words) if match["minus"] else words

    def say_whole(self, written: str) -> str:
        digits = regex.sub(r"\D", "", written)
        if len(digits) > (_LONGEST_UNGROUPED if digits == written else _LONGEST_AMOUNT) or int(digits[0]) == 0:
            return self.say_digits(digits)
        return self.say(int(digits))

    def say_digits(self, digits: str) -> str:
        return self.gap.join(self.say(int(digit)) for digit in digits)

    def decimal_mark(self) -> str:
        if mark := _DECIMAL_MARKS.get(base_language(self.language)):
            return mark
        # The rules drop the zeros of "2.00", so only their word for the mark is taken.
        example, seven = self.say("7.7"), self.say(7)
        if example.startswith(seven) and example.endswith(seven):
            return example.removeprefix(seven).removesuffix(seven)
        return f" {example.split()[1]} "  # the digits have another gender here

    def say(self, number: int | str, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> str:
        try:
            words = self.rules.format_number(number, purpose).text
        except (RbnfError, RecursionError) as error:
            raise _unreadable(f"A number like {number}", self.language) from error
        if not words:
            raise _unreadable(f"A number like {number}", self.language)
        words = " ".join(words.replace("\u200b", "").split())
        return words.replace("〇", "零")  # the first is a digit, the second its name


class _EnglishSpeller(_Speller):
    """Also money, percentages, ordinals, years, decades and times of day."""

    def __init__(self, rules: RbnfEngine, language: str) -> None:
        super().__init__(rules, language)
        self.number = regex.compile(
            r"(?<![\d:])(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?!:?\d)"
            rf"|{self.sign}(?P<currency>[$€£])?{self.amount}"
            r"(?:(?(currency)(?P<scale> (?:thousand|[mb]illion|trillion)|[kmb]|[mbt]n)\b"
            r"|(?P<suffix> ?%|(?:st|nd|rd|th|['’]?s)\b)))?",
            regex.IGNORECASE,
        )

    def spell(self, text: str) -> str:
        return super().spell(regex.sub(r"(?<![\w.])\.(?=\d)", "0.", text))

    def say_amount(self, match: regex.Match[str]) -> str:
        if match["hour"]:
            return self.say_time(int(match["hour"]), int(match["minute"]))
        if match["currency"]:
            return self.say_money(match)
        words, whole, suffix = super().say_amount(match), match["whole"], (match["suffix"] or "").lower()
        if suffix.endswith("%"):
            return f"{words} percent"
        if match["minus"] or match["fraction"] or len(whole) > _LONGEST_UNGROUPED:
            return f"{words} {suffix}".strip()
        if suffix in ("st", "nd", "rd", "th"):
            return self.say(int(regex.sub(r"\D", "", whole)), FormatPurpose.ORDINAL)
        if regex.fullmatch(r"(1[1-9]|20)\d\d", whole):
            words = self.say(int(whole), FormatPurpose.YEAR)
        if suffix and whole.endswith("0"):
            return regex.sub("y$", "ie", words) + "s"
        return f"{words} s" if suffix == "s" else words + suffix

    def say_time(self, hour: int, minute: int) -> str:
        minutes = "o'clock" if minute == 0 else "oh " * (minute < 10) + self.say(minute)
        return f"{self.say(hour)} {minutes}"

    def say_money(self, match: regex.Match[str]) -> str:
        unit, units, cent, cents = _CURRENCIES[match["currency"]]
        whole, fraction = match["whole"], match["fraction"] or "00"
        if match["scale"] or len(fraction) != 2:
            scale = match["scale"] or ""
            return f"{super().say_amount(match)}{_SHORT_SCALES.get(scale[:1].lower(), scale)} {units}"
        parts = ["minus"] if match["minus"] else []
        if whole != "0" or fraction == "00":
            parts += [self.say_whole(whole), unit if whole == "1" else units]
        if fraction != "00":
            parts += [self.say(int(fraction)), cent if fraction == "01" else cents]
        return " ".join(parts)
