"""The signs of a written answer, as words. Left alone, those that count as punctuation would go unspoken."""

import regex

from vocable.text.languages import base_language

ENGLISH_SIGNS = {"+": "plus", "=": "equals", "&": "and", "%": "percent", "×": "times", "÷": "divided by", "@": "at"}

_MORE_SIGNS = {
    **{"<": "is less than", ">": "is greater than", "≤": "is at most", "≥": "is at least", "≠": "is not"},
    **{"≈": "is about", "±": "plus or minus", "°": "degrees", "§": "section", "№": "number", "‰": "per mille"},
    **{"√": "the square root of", "π": "pi", "∞": "infinity", "²": "squared", "³": "cubed"},
    **{"½": "one half", "¼": "one quarter", "¾": "three quarters"},
}
_OPERAND = r"(?:[\d)]|\b\p{L}\b)"
_OPERATORS = [  # in any language, as signs that its vocabulary reads
    (rf"(?<={_OPERAND} ?)[*·](?= ?[\d(])|(?<={_OPERAND} )\*(?= )|(?<=\d )x(?= \d)", " × "),
    (rf"(?<={_OPERAND} )/(?= )", " ÷ "),
]
_ENGLISH = [
    (r"(?<=\d )[-−](?= \d+ ?=)|(?<=\b\p{L} )[-−](?= \d)|(?<= )−(?= )|(?<=\b\d{1,3} )-(?= [\d(])", " minus "),
    (r"(?<![\d-])(\d{1,4}) ?[-–] ?(?=\d{1,4}(?![\d-]))", r"\1 to "),
    (r"(?<![\d/])(\d+)/(?=\d+(?![\d/]))", r"\1 over "),
    (r"\b(km|kilometers|miles|m)/(h|hr|hour)\b", r"\1 per hour"),
    (r"\b(km|kilometers|miles|m)/(s|sec|second)\b", r"\1 per second"),
    (r"\^2\b", " squared"),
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
    for pattern, words in _OPERATORS + _ENGLISH * english:
        text = regex.sub(pattern, words, text)
    for sign, words in (ENGLISH_SIGNS | _MORE_SIGNS).items() if english else ():
        text = text.replace(sign, f" {words} ")
    return regex.sub(r" +(?=[,.;:!?](?!\d))", "", text)
