"""Strips credentials from text that has no fixed form: logs, what a command printed, and the strings among the facts.

This can only know a secret by its surroundings or its shape. Config files, which are where secrets are kept, get the
stricter treatment of `configs`.
"""

import re

HIDDEN = "[hidden]"

_URL = re.compile(r"(?<=\w://)(\S*@)?([^\s/?#\"'<>]*)([^\s?#\"'<>]*)([?#][^\s\"'<>]+)?")
# A part of a URL's path that is no word: some repositories take their token there.
_TOKEN_IN_PATH = re.compile(r"[^\W_]{20}|(?![a-z]{12})[^\W_]{12}|[0-9a-f]{8}-[0-9a-f]{4}-|^(?=.*\d)(?=.*[A-Z]).{16}")
_WORD = (
    r"(?:passw(?:or)?d|passphrase|secret|token|credentials?|community string"
    r"|(?:api|access|account|activation|certificate|private|licen[cs]e)[_-]?key)"
)
_ASSIGNED = re.compile(rf"""(?i)({_WORD}[\w-]{{0,30}}(?:\\?["'])?[ \t]*[=:][ \t]*)(?=\S).*""")
# These words are too common to mean a secret anywhere else. KBUILD_SIGN_PIN unlocks the key that signs a module.
_VARIABLE = re.compile(r"""(?i)((?:_(?:pass|pwd|pin|key)|\bpass|\bpin-value)=|"auth\\?"[ \t]*:[ \t]*)\S.*""")
_PROXY_USER = re.compile(r"""(?i)(proxy["']?[ \t]*[=:][ \t]*["']?)(?![\w"']+://)\S{1,300}(?=@)""")
_SHORT_FLAG = re.compile(
    r"(\b(?:ipmitool .{0,200}?-P|(?:sshpass|login) .{0,200}?-p|curl .{0,200}?(?:-u|--user)) +)\S.*"
)
_FLAG = re.compile(rf"(?i)(\s--[\w-]{{0,30}}?{_WORD}[ \t]+)\S.*")
_HEADER = re.compile(r"(?i)(\b(?:authorization|cookie)\W{0,3}[:=] *|\bbearer +)\S.*")
_KNOWN_TOKEN = re.compile(
    r"\b(?:nvapi-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|dckr_pat_|eyJ|AKIA|K10(?=[0-9a-f]{16}))[\w.:+/=-]{12,}"
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z)", re.S)
_COMMAND_LINE = re.compile(r"(?:(?:\bCommand|[Kk]ernel command) line(?: parameters)?:? |BOOT_IMAGE=).*")
# The kernel hands init each parameter that it does not know, and logs them once more, one on each line.
_INIT_ENVIRONMENT = re.compile(r"with environment:(?:\n.{0,100}? {4}[^\s=]+=.*)+")
_HARMLESS_PARAMETER = re.compile(
    r"BOOT_IMAGE|root|rootflags|initrd|console|crashkernel|mitigations|numa\w*|\w*hugepages\w*|isolcpus|lockdown"
    r"|\w*iommu[\w.]*|pcie?(_\w+)?|(nvidia|nouveau|nova|vfio)[\w.-]*|[\w.]*blacklist|module\.sig_enforce|\w*cgroup\w*"
)
_PARAMETER = re.compile(r"""([^\s=]+)=(?:"[^"]*"?|\S+)""")
# Nearly all lines of a log hold none of these, and are spared the slower patterns.
_HINTS = (
    "://|pass|pwd=|pin=|pin-value|secret|token|credential|key|auth|cookie|bearer|community|proxy"
    "|ipmitool|login|curl|command line|boot_image|with environment"
)
_SUSPECT = re.compile(f"{_HINTS}|nvapi-|gh[pousr]_|_pat_|glpat-|xox|hf_|eyj|akia|k10")


def strip(text: str) -> str:
    """Return the text without whatever looks like a credential."""
    if not _SUSPECT.search(text.lower()):
        return text
    text = _INIT_ENVIRONMENT.sub(_bare_environment, text)
    lines = _PRIVATE_KEY.sub(HIDDEN, text).split("\n")
    return "\n".join(_strip_line(line) if _SUSPECT.search(line.lower()) else line for line in lines)


def strip_urls(text: str) -> str:
    """Return the text without the user, password and query of any URL, and without a token in its path."""
    return _URL.sub(_bare_url, text)


def strip_kernel_parameters(text: str) -> str:
    """Return a kernel command line with only the values that bear on GPUs. Installers pass passwords there."""

    def parameter(match: re.Match[str]) -> str:
        is_harmless = _HARMLESS_PARAMETER.fullmatch(match[1]) and "@" not in match[0]
        return match[0] if is_harmless else f"{match[1]}={HIDDEN}"

    return _PARAMETER.sub(parameter, text)


def _strip_line(line: str) -> str:
    line, parameters = _KNOWN_TOKEN.sub(HIDDEN, strip_urls(line)), ""
    for pattern in (_FLAG, _SHORT_FLAG, _HEADER):
        line = pattern.sub(rf"\1{HIDDEN}", line)
    if found := _COMMAND_LINE.search(line):
        line, parameters = line[: found.start()], strip_kernel_parameters(found[0])
    for pattern in (_ASSIGNED, _VARIABLE, _PROXY_USER):
        line = pattern.sub(rf"\1{HIDDEN}", line)
    return line + parameters


def _bare_environment(match: re.Match[str]) -> str:
    return re.sub(r"=.*", f"={HIDDEN}", match[0])


def _bare_url(match: re.Match[str]) -> str:
    """The word has no brackets here, so that the result is still a URL."""
    user, host, path, query = match.groups()
    parts = ["hidden" if _TOKEN_IN_PATH.search(part) else part for part in path.split("/")]
    return f"{'hidden@' if user else ''}{host}{'/'.join(parts)}{'?hidden' if query else ''}"
