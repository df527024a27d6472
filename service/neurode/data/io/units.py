"""Recognising units of measurement in a header."""

import re

_SYMBOLS = """
    sec secs seconds ms msec millisec millis us usec ns mins hr hrs hh mm ss sec.ms wk mo yr yrs
    cm km um mi ft feet in inch meter meters metre metres kph kmh kn
    mg kg lb lbs oz ml cc ccm gal litre litres liter liters mol ppm ppb
    pa hpa kpa mpa bar mbar psi psia psig inhg mmhg atm hg degc degf deg degree degrees rad btdc
    atdc ca crk nm lbf ftlb kw mw bhp ps kj wh kwh mv kv volt volts ma ah amps ohm ohms kohm
    hz khz rev db λ ω pct bp bps stk str hub usd eur gbp chf jpy cad aud dollars euros
"""
_NAME_LIKE_SYMBOLS = """
    a c d f g h j k l m n s t u v w rpm revs afr lambda mph mpg hp mile miles ratio percent
    second min minutes hour hours day days week weeks month months year years
    cyl stroke cycle step steps count counts raw bit bits
"""
_NAME_LIKE_UNITS = frozenset(_NAME_LIKE_SYMBOLS.split())
_KNOWN_SYMBOLS = _NAME_LIKE_UNITS.union(_SYMBOLS.split())
_UNIT_SIGN = re.compile("[°º%‰$€£¥µμ²³]")
_WORD = re.compile(r"sec\.ms|[^\W\d_]+")
_BRACKETED = re.compile(r"[(\[{]\s*(.*?)\s*[)\]}]")
_NAME_SUFFIX = re.compile(r".+[(\[]\s*([^()\[\]]+?)\s*[)\]]")
_MAX_UNIT_LENGTH = 20


def is_unit(cell: str) -> bool:
    """Whether `cell` is in brackets, or is made of known symbols, as in kg/h."""
    if len(cell) > _MAX_UNIT_LENGTH:
        return False
    if _BRACKETED.fullmatch(cell):
        return True
    if _NAME_SUFFIX.fullmatch(cell):
        return False
    words = _WORD.findall(cell.lower())
    if _UNIT_SIGN.search(cell) and all(len(word) <= 4 for word in words):
        return True
    if not words:
        return cell in ("-", "*", "#", "1")
    # A digit marks a name such as T1, except in 1/min, m/s2 and l/100km.
    has_number = any(map(str.isdigit, cell)) and "/" not in cell
    return not has_number and _KNOWN_SYMBOLS.issuperset(words)


def is_name_like(unit: str) -> bool:
    """Whether `unit` is also a common column name, as rpm and year are."""
    return unit.lower() in _NAME_LIKE_UNITS


def parse_unit(cell: str) -> str:
    """Return the unit in a cell of a row of units, or an empty string if it has none."""
    unit = match[1] if (match := _BRACKETED.fullmatch(cell)) else cell
    return unit if unit.strip("-") and len(unit) <= _MAX_UNIT_LENGTH else ""


def parse_name_unit(name: str) -> str:
    """Return the unit that ends a name such as Boost (psi), or an empty string."""
    match = _NAME_SUFFIX.fullmatch(name)
    return parse_unit(match[1]) if match and match[1] != "1" and is_unit(match[1]) else ""
