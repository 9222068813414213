"""What a column's name says about its values."""

import re

_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_THINGS = (
    "user|item|movie|product|article|artikel|part|ad|shop|store|customer|device|session|video|"
    "author|account|campaign|category|site|app|order|member|song|book|news"
)
_THING = re.compile(rf"(?:{_THINGS})(?:no|nr|num|number|name)?")
_ID_WORD = re.compile(
    rf"(?:u|uu|gu|{_THINGS})?(?:id|sku|code|key|ref)s?"
    "|isbn|ean|upc|gtin|asin|barcode|zip|zipcode|postcode|version|tags"
)
_AMOUNT_WORD = re.compile(
    "(?:price|cost|amount|total|revenue|sale|spend|budget|bid|fee|tax|discount|margin|profit|"
    "income|salary|balance|rating|star|score|weight|height|width|length|size|distance|"
    "duration|second|minute|hour|age|quantity|qty|unit|count|rate|ratio|share|percent|pct|"
    "label|target|lat|latitude|lon|lng|longitude|temperature|usd|eur|gbp|"
    "preis|betrag|menge|prix|montant|precio|prezzo|preço|prijs)s?"
)
# These make a figure or a flag out of an id, as in clicks_per_item or has_promo_code.
_DERIVING_WORDS = {"per", "by", "mean", "avg", "sum", "freq", "ctr", "te", "enc", "is", "has"}


def names_ids(name: str) -> bool:
    """As sku, user, itemId, id_cliente and part_no do."""
    words = _words_of(name)
    if not words or not _DERIVING_WORDS.isdisjoint(words):
        return False
    if _THING.fullmatch("".join(words)) or _ID_WORD.fullmatch(words[-1]):
        return True
    return words[0] == "id" and not names_amounts(name)


def names_amounts(name: str) -> bool:
    """As price, unit_cost and ratingAvg do, but not price_id."""
    words = _words_of(name)
    if not words or _ID_WORD.fullmatch(words[-1]):
        return False
    return any(_AMOUNT_WORD.fullmatch(word) for word in words)


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
