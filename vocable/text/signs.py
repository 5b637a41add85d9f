"""The signs of a written answer, as words. Left alone, those that count as punctuation would go unspoken."""

import regex

from vocable.text.languages import base_language

ENGLISH_SIGNS = {"+": "plus", "=": "equals", "&": "and", "%": "percent", "×": "times", "÷": "divided by", "@": "at"}

_MORE_SIGNS = {
    **{"<": "is less than", ">": "is greater than", "≤": "is at most", "≥": "is at least", "≠": "is not"},
    **{"≈": "is about", "±": "plus or minus", "°": "degrees", "§": "section", "№": "number", "‰": "per mille"},
    **{"√": "the square root of", "π": "pi", "∞": "infinity", "→": "to"},
    **{"½": "one half", "¼": "one quarter", "¾": "three quarters"},
}
_OPERAND = r"(?:[\d)]|\b\p{L}\b)"
_NEXT_OPERAND = r"(?:[\d(]|\p{L}\b)"
_TYPED = {"!=": "≠", "<=": "≤", ">=": "≥", "->": "→", "\\times": "×", "\\cdot": "×", "\\div": "÷"}
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_OPERATORS = [  # in any language, as signs that its vocabulary reads
    (rf"(?<={_OPERAND} ?)[*·](?= ?{_NEXT_OPERAND})|(?<=\d )x(?= \d)", " × "),
    (rf"(?<={_OPERAND} )/(?= )", " ÷ "),
]
_ARITHMETIC = regex.compile(r"[=+×÷≠≤≥]")
# A dash between numbers is a range, unless the first is the larger or the text has other arithmetic.
_DASH = regex.compile(r"(?<![\d-])(?P<left>\d+|\b\p{L}\b|\)) ?[-–−] ?(?=(?P<right>\d+(?![\d-])|\p{L}\b|\())")
_ENGLISH = [
    (r"(?<![\d/])(\d+)/(?=\d+(?![\d/]))", r"\1 over "),
    (r"\b(km|kilometers|miles|m)/(h|hr|hour)\b", r"\1 per hour"),
    (r"\b(km|kilometers|miles|m)/(s|sec|second)\b", r"\1 per second"),
    (r"\^2(?!\.?\d)", " squared"),
    (r"\^3(?!\.?\d)", " cubed"),
    (r"\^", " to the power of "),
    (r"° ?C\b", " degrees Celsius"),
    (r"° ?F\b", " degrees Fahrenheit"),
    (r"#(?=\d)", "number "),
    (r"(?<=\p{L})#", " sharp"),
    (r"~(?= ?\d)", "about "),
    (r"#|(?<=^|\n)>", ""),  # Markdown's headings and quotations
]


def spell_signs(text: str, language: str) -> str:
    english = base_language(language) == "en"
    for typed, sign in _TYPED.items():
        text = text.replace(typed, sign)
    for pattern, sign in _OPERATORS:
        text = regex.sub(pattern, sign, text)
    if english:
        text = regex.sub(r"⁻?[⁰¹²³⁴-⁹]+", lambda raised: "^" + raised[0].translate(_RAISED), text)
        text = _DASH.sub(_spell_dash, text)
        for pattern, words in _ENGLISH:
            text = regex.sub(pattern, words, text)
    for sign, words in (ENGLISH_SIGNS | _MORE_SIGNS).items() if english else ():
        text = text.replace(sign, f" {words} ")
    return regex.sub(r" +(?=[,.;:!?](?!\d))", "", text)


def _spell_dash(match: regex.Match[str]) -> str:
    left, right = match["left"], match["right"]
    numbers, spaced = left.isdecimal() and right.isdecimal() and len(left + right) < 40, " " in match[0]
    if "−" in match[0] or _ARITHMETIC.search(match.string) or (spaced and (not numbers or int(left) > int(right))):
        return f"{left} minus "
    return f"{left} to " if numbers else match[0]
