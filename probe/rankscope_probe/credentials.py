"""Take credentials out of text, and leave the rest readable. No I/O.

The sidecar and the controller use this file too. Scrub a text before you cut it: half a credential has no known shape.
Each pattern is bounded, or consumes what it has scanned, so the time is linear in the length of the text.
"""

from __future__ import annotations

import json
import re
from typing import Iterable
from urllib.parse import quote, quote_plus, unquote

MARK = "***"

_SHORTEST_PASSWORD = 4  # a shorter value of a variable would match ordinary words and numbers
_SHORTEST_KEY = 8  # LABEL_KEY=label is no secret
_JUDGED_CHARACTERS = 200  # of a value, to decide whether it is a credential
_CLOSING = ".,:;)]}'\"\\"

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,40}(?:PRIVATE|SECRET) KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z0-9 ]{0,60}-----|\Z)",
    re.DOTALL,
)
_SHAPES = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"(?:AIza|GOCSPX-|ya29\.|1//0)[\w-]{20}[\w.-]*",  # Google
    r"(?:hf|api_org|gh[pousr]|npm|r8|gsk|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20}\w*",
    r"(?:github_pat_|wandb_v1_|dckr_pat_|glpat-|nvapi-|pypi-AgE|xox[abeprs]-|xapp-|hv[sb]\.)[\w-]{16}[\w.-]*",
    r"sk-[\w-]{20,}",  # OpenAI and Anthropic
    r"dapi[0-9a-f]{32}[\w-]*",  # Databricks
    r"eyJ[\w-]{16}[\w.=-]*",  # JSON in base64, such as a JWT
    r"LS0tLS1CRUdJTi[\w+/=]*",  # PEM in base64, as a kubeconfig has it
)
# Inside a repr, the letter of an escaped line break stands right before the token.
_TOKEN = re.compile(r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))(?:" + "|".join(_SHAPES) + ")", re.ASCII)
_AFTER_A_LEAD = (
    r"(hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)[\w/:-]+",
    r"(\b(?:[Bb]earer|BEARER|Basic) )(?![A-Za-z][a-z]{0,15}(?![\w+/=~-]))[\w+/=~.-]{6,}",
    r"((?<![\w-])(?:-u|--user|--proxy-user)(?:[ =]['\"]?|['\"], ['\"])[^\s:'\"]{1,100}:)(?![0-9]{1,6}\b)[^\s'\"]+",
    r"(\b(?:sshpass|login|mysql|mysqldump)\b[^\n]{0,200}?[ '\"]-p(?: |['\"], ['\"])?)[^\s'\",-][^\s'\"]*",
    # wandb login KEY
    r"(\blogin(?:['\"], ['\"]| )(?:--[\w-]{1,20}(?:['\"], ['\"]| )){0,4})(?=\w[A-Za-z_-]{0,40}[0-9])[\w-]{10,}",
    r"(\b(?:postgres|mysql|mariadb|mongodb|redis|amqp)[\w+]{0,20}://)[\w.-]{0,100}:[0-9]{1,20}/[^\s@]{0,200}(?=@)",
    r"(nonnumeric port: ')[^\s@]{1,200}(?=@)",  # how http.client refuses a URL that has a password
    r"((?<![^\s'\"=(])[\w.-]{1,100}:)[^\s:@/'\"]{1,200}(?=@(?!sha256:)\w)",  # USER:PASSWORD@HOST with no scheme
)
_LED = [re.compile(pattern) for pattern in _AFTER_A_LEAD]

_WORD = re.compile(r"[^\s\"<>]+")
_WORD_IN_QUOTES = re.compile(r"[^\s'\"<>]+")
_HOST_AND_PATH = re.compile(r"(?:\[[0-9a-fA-F:]*\]|[^:/@]*)(?::[0-9]*)?(?:[/?',]|\Z)")

# The last word of a name tells what its value is. A name with any other last word, such as token_ids, is left alone.
_NAME = re.compile(
    r"(?:(?P<password>pass(?:word|wd|phrase)|(?<![a-z])(?:pwd?|pass)|identified by"
    r"|(?:api|access|secret|private|account|auth|license|subscription|encryption|signing|master|client)[ _.-]?key"
    r"(?:[_-]?(?:id|data))?)"
    r"|(?P<token>secret|token|credentials?|authorization|cookie|(?<![a-z])auth)"
    r"|(?P<key>key|sig|signature(?:provided)?))"
    r"(?P<link>(?:\\{0,8}['\"]\]?)?[ \t]{0,8}(?:=>|=(?!=)|:(?!:)|%3D)[ \t]{0,8}|\\{0,8}['\"], ?|>| is | )",
    re.IGNORECASE,
)
_NO_SECRET_NAME = re.compile(
    r"(?:(?:\b|_)(?:[be]os|pad|unk|sep|cls|mask|special|start|end|stop|next|last|first|image|per|unexpected)[ _-]token"
    r"|(?:forward|backward|first|second|compiler)[ _-]pass)\Z",
    re.IGNORECASE,
)
_FLAG = re.compile(r"(?<![\w-])--?[\w.-]*\Z")
_QUOTE = re.compile(r"[bru]?(\\{0,8}['\"])")
_BARE_VALUE = re.compile(r"(?:(?:Bearer|Basic|Token|Negotiate|ApiKey) )?\S+(?:(?<=;) [\w-]{1,100}=\S+)*", re.IGNORECASE)
_BRACKETED_VALUE = re.compile(r"\([^)\n]*|\[[^\]\n]*|\{[^}\n]*")
_NO_VALUE = re.compile(r"(?:none|null|nil|true|false|yes|no|\*+|)\Z", re.IGNORECASE)
_PLAIN = re.compile(r"(?:[(\[]?[A-Z]?[a-z]{1,15}|[A-Z]{1,8}|[0-9]{1,6}|\w{1,40}(?:Error|Exception)|\W{0,3})\Z")
_MIXED = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])\S{8}")
_TOKEN_ID = re.compile(r"[0-9]{1,6}\Z")
_LONG_RUN = re.compile(r"[A-Za-z0-9+]{16,}")

_PASSWORD_VARIABLE = re.compile(r"PASS(?:WORD|WD|PHRASE)|SECRET|(?:^|_)(?:PASS|PW)(?:_|$)|_PWD$")
_KEY_VARIABLE = re.compile(
    r"(?:TOKEN|KEY)(?:_|$)|CREDENTIAL|(?:^|_)(?:KEYS|CREDS?|AUTH|AUTHORIZATION|COOKIE|PAT|SAS)(?:_|$)"
)
_ABOUT_A_SECRET = re.compile(r"_(?:FILE|PATH|DIR|NAME|TYPE|MODE|METHOD|HOST|PORT|ADDR|URL|URI|ENDPOINT|USER|USERNAME)$")
_PATH = re.compile(r"/[a-z0-9._-]+/[a-z0-9._/-]+\Z")
_URL_PASSWORD = re.compile(r"://[^\s:/@]{0,200}:([^\s]{1,200})@")


def scrub(text: str) -> str:
    """By shape. Scrubbing twice changes nothing more."""
    text = _PRIVATE_KEY.sub(MARK, text)
    text = _WORD.sub(lambda word: _without_users(word[0]), text)
    text = _WORD_IN_QUOTES.sub(lambda word: _without_a_query(word[0]), text)
    text = _without_named_values(_TOKEN.sub(MARK, text))
    for pattern in _LED:
        text = pattern.sub(r"\1" + MARK, text)
    return text


def without_secrets_of(variables: Iterable[tuple[str, str]], text: str) -> str:
    """By value: what secret-looking variables hold, as it stands or as a repr, JSON or a URL would spell it."""
    secrets = {secret for name, value in variables for secret in _secrets_in(name, value.strip())}
    spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
    for spelling in sorted(spellings, key=len, reverse=True):
        if len(spelling) >= _SHORTEST_KEY:
            text = text.replace(spelling, MARK)
        elif spelling in text:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", MARK, text)
    return text


def _secrets_in(name: str, value: str) -> list[str]:
    name = re.sub(r"[^A-Z0-9]", "_", name.upper())
    found = [spelling for password in _URL_PASSWORD.findall(value) for spelling in (password, unquote(password))]
    if not (_ABOUT_A_SECRET.search(name) or _NO_SECRET_NAME.search(name) or _PATH.match(value)):
        is_a_key = _KEY_VARIABLE.search(name) and len(value) >= _SHORTEST_KEY
        if is_a_key or _PASSWORD_VARIABLE.search(name):
            found += [value, *(part for part in re.split(r"[\s,:\"]+", value) if _looks_random(part))]
    return [secret for secret in found if len(secret) >= _SHORTEST_PASSWORD and not _NO_VALUE.match(secret)]


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    escaped = (repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1])
    return {secret, *escaped, quote(raw), quote(raw, safe=""), quote_plus(raw)}


def _looks_random(value: str) -> bool:
    runs = _LONG_RUN.findall(value.replace("/", "") if len(value) == 40 else value)  # AWS's secret keys have slashes
    return any(re.search("[0-9]", run) and re.search("[A-Za-z]", run) for run in runs)


def _without_users(word: str) -> str:
    """A password may hold any sign, so all up to the last @ goes, unless a host and its path come first."""
    if "@" not in word:
        return word
    first, *urls = word.split("://")
    for at, url in enumerate(urls):
        if "@" in url and not _HOST_AND_PATH.match(url):
            urls[at] = f"{MARK}@{url.rpartition('@')[2]}"
    return "://".join([first, *urls])


def _without_a_query(word: str) -> str:
    place, _, query = word.partition("?")
    is_a_url = "http://" in place or "https://" in place or ("/" in place and "=" in query)
    return place + query[len(query.rstrip(_CLOSING)) :] if query and is_a_url else word


def _without_named_values(text: str) -> str:
    parts, done = [], 0
    for name in _NAME.finditer(text):
        if name.start() >= done and _names_a_credential(text, name):
            start, end = _value_at(text, name.end(), is_in_xml=name["link"] == ">")
            parts += [text[done:start], MARK]
            done = end
    return "".join([*parts, text[done:]])


def _names_a_credential(text: str, name: re.Match[str]) -> bool:
    link, ahead = name["link"], text[name.end() : name.end() + _JUDGED_CHARACTERS]
    behind = text[max(0, name.start() - _JUDGED_CHARACTERS) : name.start("link")]
    start, end = _value_at(ahead, 0, is_in_xml=link == ">")
    value, is_quoted = ahead[start:end], bool(_QUOTE.match(ahead))
    if _NO_VALUE.match(value) or _NO_SECRET_NAME.search(behind[-30:]):
        return False
    if link.strip() in ("", "is") or "," in link:  # no sign ties the value to the name
        if _FLAG.search(behind) and not name["key"]:
            return not value.startswith("-")
        is_a_token = name[0].lower().startswith("token") and _MIXED.match(value)  # and no word of a vocabulary
        if (name["password"] or is_a_token) and is_quoted and "," not in link:
            return True
        return not name["key"] and _looks_random(value)
    if name["key"]:
        return _looks_random(value) and (link != ">" or name["key"].lower() != "key")
    if link == ">":
        return text.startswith("</", name.end() + end) or end == _JUDGED_CHARACTERS
    is_in_a_sentence = link == ": " and not is_quoted
    is_a_password = name["password"] and name["password"].lower() != "pass"
    return bool(is_a_password) or not (_PLAIN if is_in_a_sentence else _TOKEN_ID).match(value)


def _value_at(text: str, start: int, is_in_xml: bool) -> tuple[int, int]:
    """Inside its quotes or brackets. A value that is never closed ends with its line."""
    if is_in_xml:
        value = re.compile(r"[^<\n]*").match(text, start)
    elif opening := _QUOTE.match(text, start):
        value = re.compile(rf"(?:(?!{re.escape(opening[1])})(?:\\.|.))*").match(text, opening.end())
    elif value := _BRACKETED_VALUE.match(text, start):
        return start + 1, value.end()
    elif value := _BARE_VALUE.match(text, start):
        return start, start + len(value[0].rstrip(_CLOSING))
    return value.span() if value else (start, start)
