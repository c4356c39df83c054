"""The column names that identify a quantity, as patterns for `matches_name`."""

import re
import unicodedata

REDSHIFT = (
    r"(bin|mean|median|eff|effective|photo|spec|true)?(z|redshift)"
    r"(s|eff|c|mid|cen|cent(er|re)|mean|med|median|true|spec|phot|grid)?"
    r"|(z?bin|z)(cent(er|re)|mid|middle|midpoint)s?"
)
LOWER_EDGE = r"(z|redshift|z?bin)(lo|low|lower|min|left|start)(edge)?|(low|lower|left)edge"
UPPER_EDGE = r"(z|redshift|z?bin)(hi|high|up|upper|max|right|end)(edge)?|(high|upper|right)edge"
MULTIPOLE = r"(l|ell|multipole)(s|eff|mid)?"
ROW_INDEX = r"|index|idx|id|i|no|row|bin|zbin|unnamed\d+"
UNSUPPORTED_COORDINATE = r"scalefactor|chi|(comoving)?distance|1z|(log|log10|ln)(z|l|ell)"

DENSITY = r"dndz|density|pdf"
COUNT = r"(gal|galaxy|number|bin|weighted|raw)?counts?|ngals?|number|hist|histogram"
NZ = rf"n|nz|nofz|pz|counts?|{DENSITY}"
BIAS = r"b|bz|bias"
KERNEL = r"w|kernel"
BEAM = r"b|bl|bell|beam"

FSIGMA8 = r"f(s|sig|sigma)8(z|obs|value|mean)?|value|measurement"
ERROR = (
    r"(?!z|redshift).*(err|uncert|unc$|std|stat|sys).*|1?(sigma|sig|sd)"
    r"|(d|e|s|sd|sig|sigma|delta)f(s|sig|sigma)8|f(s|sig|sigma)8(sd|sig|sigma)"
)
_TOTAL = r"(tot|total|comb|combined|stat(and|plus)?syst?)"
VARIANCE = (
    rf"{_TOTAL}?((var|variance)(f(s|sig|sigma)8)?|f(s|sig|sigma)8(var|variance)){_TOTAL}?"
    rf"|(sigma|sig)({_TOTAL}?2|2{_TOTAL})"
)
_ERROR_AFFIX = r"(f(s|sig|sigma)8|1?sigma|sig|sd|std|err|error|unc|uncertainty|delta|[des])"
_COMPONENT = r"(stat|statistical|sys|syst|systematics?|up|upper|plus|down|lower|minus)"
TOTAL_ERROR = rf"{_ERROR_AFFIX}*{_TOTAL}{_ERROR_AFFIX}*|(?=.*{_TOTAL})({VARIANCE})"
# Without a word for the error, "total" may also be a count.
UNQUALIFIED_TOTAL = r"(f(s|sig|sigma)8)?(tot|total|comb|combined)"
PARTIAL_ERROR = (
    rf"(var|variance)?{_ERROR_AFFIX}*{_COMPONENT}{_ERROR_AFFIX}*(2|var|variance)?"
    r"|(f(s|sig|sigma)8)?(sigma|sig|err|error)"
    r"(th|theo|theory|model|cv|cosmic|shot|noise|obs|meas|hi|high|lo|low)"
)
RELATIVE = r".*(percent|pct|frac|relative).*|rel.*|.*rel"

ANY_QUANTITY = (
    rf"{REDSHIFT}|{LOWER_EDGE}|{UPPER_EDGE}|{MULTIPOLE}|{NZ}|(bin|nz?)\d+|{BIAS}|{KERNEL}|{BEAM}"
    rf"|{FSIGMA8}|{ERROR}|{VARIANCE}"
)

_SYMBOLS = str.maketrans({"\N{GREEK SMALL LETTER SIGMA}": "sigma", "%": "percent"})
_UNITS_AND_MARKUP = re.compile(r"\((?!percent).*?\)|\[(?!percent).*?\]|\\(rm|mathrm|text)")


def normalize_name(name: str) -> str:
    """Reduce a name to lower-case letters and digits, without LaTeX, units or arguments."""
    text = unicodedata.normalize("NFKC", name).lower().translate(_SYMBOLS)
    return re.sub(r"[\W_]", "", _UNITS_AND_MARKUP.sub("", text))


def matches_name(pattern: str, name: str) -> bool:
    """Whether the whole normalized `name` matches `pattern`."""
    return re.fullmatch(pattern, normalize_name(name)) is not None
