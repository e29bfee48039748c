"""Credentials that can be told by their shape, or by the name that they are given."""

import re
from collections.abc import Iterable

import re2

from .normalization import Texts
from .patterns import Patterns, options
from .sieve import SEPARATOR

# Between a name and its value: loosely, and as an assignment. JSON may call them "name" and "value".
_THEN = r"(?:\W{1,32}value)?\W{1,32}"
_IS = r"""(?:\W{1,32}value)?\\*["'`*]{0,2}\]? ?(?:[:=>]|=>|:=)[\s\[*]*\\*["'`]?"""
_START = r"(?:\b|_|%[0-9A-F]{2})"  # of a token, which may follow an escape in a URL
_NAMED = "secret under its name"

# The last group that matches is the part that a placeholder may stand in for. `\<` is `_START`.
_SHAPES = {
    "private key": r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----|AGE-SECRET-KEY-1([0-9A-Z]{58})"
    r"|PuTTY-User-Key-File-\d: ",
    "AWS access key": r"\<A[KS]IA([0-9A-Z]{16})\b",
    "AWS secret key": rf"(?i)secret_?access_?key{_THEN}([a-z0-9/+]{{40}})",
    "Azure storage key": r"AccountKey=([A-Za-z0-9/+]{86})==",
    "Google credential": r"\<AIza([\w-]{35})|GOCSPX-([\w-]{28})|\<ya29\.([\w.-]{40})",
    "GitHub token": r"gh[pousr]_([A-Za-z0-9]{36})|github_pat_(\w{22})",
    "GitLab token": r"\<gl(?:pat|dt|rt|ptt)-([\w-]{20})",
    "Slack token": r"(?:xox[a-z]|xapp)-([0-9][A-Za-z0-9-]{10,})"
    r"|hooks\.slack\.com/services/T\w+/B\w+/(\w{20})",
    "Discord token": r"\<[MNO][\w-]{23,27}\.[\w-]{6}\.([\w-]{27})|\.com/api/webhooks/\d+/([\w-]{60})",
    "Telegram token": r"\d{8}:AA([\w-]{32})",
    "Matrix token": r"\<syt_[\w-]+_([A-Za-z]{20})_\w{6}",
    "Stripe key": r"(?:\<[sr]k_(?:live|test)|whsec)_([A-Za-z0-9]{16,})",
    "model API key": r"\<sk-(?:ant|proj|svcacct|admin|or|lf|None)-([\w-]{20,})|\<sk[-_]([A-Za-z0-9]{32})"
    r"|\<(?:gsk_|xai-|pplx-|csk-|r8_|lsv2_[ps][tk]_|tvly-(?:dev-|prod-)?)([A-Za-z0-9]{32})"
    r"|\<(?:nvapi-|tgp_v1_|pcsk_|ABSK)([\w+/-]{40})",
    "Hugging Face token": r"\<hf_([A-Za-z0-9]{34})",
    "package registry token": r"\<npm_([A-Za-z0-9]{36})|pypi-AgE([\w-]{50})|dckr_pat_([\w-]{27})",
    "service token": r"\<SG\.[\w-]{22}\.([\w-]{43})"
    r"|\<(?:do[opr]_v1_|shp(?:at|ca|pa|ss)_|dapi|sbp_)([0-9a-f]{32})"
    r"|\<(?:lin_api_|ntn_|glsa_)([A-Za-z0-9]{32})|\<(?:hv[sb]\.|ATATT3|sntry[su]_|tskey-)([\w-]{40})",
    "JSON Web Token": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.([\w-]{16})",
    "Authorization header": rf"(?i)authorization{_THEN}(?:bearer|basic|token|bot) +([\w.~+/-]{{20,}})",
    "URL with a password": r"""[a-z0-9]://[^\s:/@"\x00]*:([^\s/@"\x00]+)@[\w\[$<{]""",
    _NAMED: rf"(?i)(?:(?:(?:api|secret|private)[ _-]?key|secret|passw(?:or)?d|token){_IS}"
    r"|--(?:api-key|password|token) )([\w+/.~-]{20,})",
}
_NAMES = tuple(_SHAPES)
# Where a token starts is left to the finders, since it would cost the sieve more than it saves.
_PATTERNS = Patterns([shape.replace(r"\<", "") for shape in _SHAPES.values()], limited=False)
_FINDERS = [
    re2.compile(each.replace(r"\<", _START).encode(), options(capture=True)) for each in _SHAPES.values()
]

_PLACEHOLDER = re.compile(
    r"""(?i: x{8} | example | redacted | placeholder | change_?me | (?:^|[_-])your[_-] | \*{3} | \.{3} | … )
      | 0{12} | ^(?:\\?\$[{(] | [#%]\{) | ^\{.*\}$ | ^<.*>$ | ^\[.*\]$ | ^%(?:s | \(\w+\)s | [A-Za-z_]+%)$
      | ^\\?\$(?:[A-Z_][A-Z0-9_]* | [a-z_]+)$ | ^[A-Z]+(?:_[A-Z]+)+$ | [_-]here$
      | ^(?i: x+ | (?:my|your|the|db|user)?[_-]?(?:pass(?:word|wd)? | pwd? | secret | token) )$""",
    re.VERBOSE,
)
_RANDOM = re.compile(r"[0-9][A-Za-z]+[0-9]")  # names in code hardly ever have two of these
_CURSOR = re.compile(rb"(?i)(?:page|next|continuation|sync|cursor|idempotency|request)[_-]?$")


def find_secret(texts: Texts) -> str | None:
    """What kind of credential `texts` hold, if any. Raises `TooCostly`."""
    for index in _PATTERNS.matching(texts):
        texts.work.spend(6 * texts.size)
        whole = SEPARATOR.join(texts.all).encode()
        for found in _FINDERS[index].finditer(whole):
            texts.work.spend(30_000 + 200 * len(found[0]))
            value = (found[found.lastindex] if found.lastindex else b"").decode()
            before = whole[max(0, found.start() - 16) : found.start()]
            doubtful = _NAMES[index] == _NAMED and (len(_RANDOM.findall(value)) < 2 or _CURSOR.search(before))
            if not doubtful and not _PLACEHOLDER.search(value):
                return _NAMES[index]
    return None


def exactly(secrets: Iterable[str]) -> Patterns:
    """Patterns for the endpoint's own secrets. A short one could be an ordinary word, and is left out."""
    return Patterns([f"(?i){re2.escape(secret[-128:])}" for secret in sorted(secrets) if len(secret) >= 16])
