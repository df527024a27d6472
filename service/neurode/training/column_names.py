"""What a column's name suggests about its role."""

import re

IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid|key)|id .*|index|idx|row|rownames?|no|nr|#|unnamed.*|"
    r"(account|application|case|customer|invoice|loan|order|policy|record|row|serial) ?"
    r"(id|no|nr|num|number)"
)
ENTITY = re.compile(
    r"id|uuid|guid|vin|patient|participant|"
    r"(.* )?(account|acct|applicant|application|borrower|case|client|contract|customer|loan|member|"
    r"mortgage|participant|patient|person|policy|respondent|run|serial|session|subject|trip|user|"
    r"vehicle)( sequence)? ?(id|identifier|key|no|nr|num|number|ref|reference|uuid)"
)
"""Identifies one of the things that a model is asked about, so new rows have new values."""
SHARED_CATEGORY = re.compile(
    r"(.* )?(zip\w*|post ?code|postal|city|town|county|state|country|region|district|tract|msa|"
    r"neighbou?rhood|branch|dealer\w*|store|shop|broker|lender|seller|servicer|officer|agent|"
    r"merchant|vendor|supplier|product|sku|make|model|brand|station|site)\d*( .*)?"
)
"""A place, a business or a product, whose values recur in new rows."""
CALENDAR_UNIT = re.compile(r"(.* )?(year|yr|quarter|month|week|day|hour|minute|time|period)( .*)?")
ATTRIBUTE_DATE = re.compile(
    r".*(birth|\bdob\b|\bborn\b|\bbuilt\b|construct|founded|earliest|oldest|\bsince\b|\bhire).*"
)
"""A date in the past of the row's subject."""
EVENT_DATE = re.compile(
    r"date|datetime|day|week|month|time|timestamp|ds|"
    r".*\b(orig\w*|appl\w+|issued?|fund\w+|disburs\w+|clos\w+|booked|sale|sold|order|purchase|"
    r"transaction|created|recorded|report\w*|observ\w+|as of|vintage)\b.*"
)
"""The date of the row itself."""
COHORT_YEAR = re.compile(r".*\b(orig\w*|application|issued?|fund\w+|booked|vintage)\b.*")
SAMPLE_WEIGHT = re.compile(
    r"(sampling|sample|samp|smpl|survey|design|freq\w*|row|obs\w*|record|instance|pop\w*|"
    r"expansion|[pf]) ?(weights?|wg?ts?)|(weight|wg?t) (samp\w*|survey)|fnlwgt|perwt|hhwt|ipw"
)
ANY_WEIGHT = re.compile(r"w|(.* )?(weights?|wg?ts?|wght)( .*)?")
CREDIT_OUTCOME = re.compile(
    r"(.* )?(bad|default\w*|dflt|delinq\w*|charged? ?off|writ(e|ten) ?off|foreclos\w*|repaid|"
    r"loan status)\d*( .*)?"
)
POST_OUTCOME = re.compile(
    r"(.* )?((re)?paid|recover\w*|recd|received|collected|collection (fee|cost|amount)\w*|"
    r"(total|tot|last|final|cum\w*|actual|sum) (re)?(payments?|pymnts?|pmts?|rec)|"
    r"(payments?|pymnts?|pmts?) (made|total|to date)|out prncp|outstanding|"
    r"(remaining|current|final|ending|unpaid) (balance|bal|principal|upb)|zero balance|"
    r"charged? ?off|writ(e|ten) ?off|settlement|payoff|late fees?|past due|dpd|last fico)( .*)?"
)
"""A record of a loan's servicing, which does not exist when the loan is granted."""
CLASS_CODE = re.compile(r"(.* )?(code|class|category|type|label|status|reason|dtc|id)")


def matches_name(pattern: re.Pattern[str], name: str) -> bool:
    """Match `name` as lower-case words: `LoanID` and `loan_id` are both `loan id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.:-]+", " ", name).strip().lower()
    return pattern.fullmatch(words) is not None
