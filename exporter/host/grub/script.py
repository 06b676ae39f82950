"""Parses GRUB's scripting language. It looks like the shell's, but has no pipes, redirections or substitutions."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from exporter.frozen import frozen
from exporter.host.root import MIB, Root, UnreadableError

MAX_BYTES = 4 * MIB
MAX_DEPTH = 40
MAX_WORD_LENGTH = 16384
_MAX_TOKENS = 200_000

_VARIABLE = r"\$(?:[A-Za-z_]\w*|\d+|[?#*@]|\{(?:[A-Za-z_]\w*|\d+|[?#*@])\})"
_WORD_PART = re.compile(
    rf"""(?P<plain>[^{{}}|&$;<> \t\n'"\\]++)
       | \\(?P<escaped>.)
       | '(?P<single>[^']*+)'
       | \$?"(?P<double>(?:[^"\\]++|\\.)*+)"
       | (?P<variable>{_VARIABLE})""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_IN_DOUBLE_QUOTES = re.compile(rf'\\(?P<escaped>[$"\\\n])|(?P<variable>{_VARIABLE})|(?P<plain>[^$\\]+|\\)|\$', re.ASCII)
_IGNORED = re.compile(r"[ \t]*+(?:#[^\n]*+)?")
_SEPARATORS = ("\n", ";")
_END = "end of file"
_NOT_WORDS = (*_SEPARATORS, "{", "}", _END)
_CLOSING_WORDS = ("then", "elif", "else", "fi", "do", "done", "}")
_RESERVED_WORDS = (*_CLOSING_WORDS, "case", "esac", "function", "in", "select")


class Variable(NamedTuple):
    name: str
    quoted: bool  # outside quotes, the value is split at white space


Word = tuple[str | Variable, ...]


@frozen
class Command:
    place: str  # the file and line, for messages
    words: tuple[Word, ...]
    block: "Script"  # what stands between the braces after `menuentry` or `submenu`


@frozen
class If:
    condition: "Script"
    then: "Script"
    otherwise: "Script"


@frozen
class For:
    name: str
    words: tuple[Word, ...]
    body: "Script"


@frozen
class While:
    """A `while` or `until` loop. No distribution's configuration has one, so it is parsed but never run."""

    place: str


@frozen
class Function:
    name: str
    body: "Script"


Statement = Command | If | For | While | Function
Script = tuple[Statement, ...]


class _Token(NamedTuple):
    text: str  # as written, so a quoted "fi" is no keyword
    line: int
    word: Word = ()


def read(root: Root, path: str) -> Script:
    """Parse a file, or raise UnreadableError with the line of its first syntax error."""
    data = root.read(path, MAX_BYTES) or b""
    text = data.decode("utf-8-sig", "replace").replace("\r", "")
    if "\0" in text:
        raise UnreadableError(f"{path} holds NUL bytes, so it is damaged")
    return _Parser(path, _tokens(path, text + "\n")).script()


def _syntax_error(path: str, line: int) -> UnreadableError:
    return UnreadableError(f"line {line} of {path} has a syntax error")


def _tokens(path: str, text: str) -> Iterator[_Token]:
    position, line = 0, 1
    count = 0
    while count < _MAX_TOKENS:
        ignored = _IGNORED.match(text, position)
        assert ignored  # it can match nothing
        start = position = ignored.end()
        if position == len(text):
            yield _Token(_END, line)
            return
        parts: list[str | Variable] = []
        while part := _WORD_PART.match(text, position):
            if part.end() - start > MAX_WORD_LENGTH:
                raise UnreadableError(f"line {line} of {path} has a word of more than {MAX_WORD_LENGTH} characters")
            parts += _word_parts(part, path, line)
            position = part.end()
        if position == start:
            if text[position] not in _NOT_WORDS:
                raise _syntax_error(path, line)
            position += 1
        written = text[start:position]
        yield _Token(written, line, tuple(parts))
        line += written.count("\n")
        count += len(parts) or 1
    raise UnreadableError(f"{path} has more than {_MAX_TOKENS} words")


def _word_parts(part: re.Match[str], path: str, line: int, *, quoted: bool = False) -> Iterator[str | Variable]:
    kind = part.lastgroup
    if kind is None:  # a dollar sign with no name after it
        raise _syntax_error(path, line)
    if kind == "variable":
        yield Variable(part[0].strip("${}"), quoted)
    elif kind == "double":
        yield ""  # an empty pair of quotes is still a word
        for inner in _IN_DOUBLE_QUOTES.finditer(part[kind]):
            yield from _word_parts(inner, path, line, quoted=True)
    elif part[0] != "\\\n":
        yield part[kind]


class _Parser:
    def __init__(self, path: str, tokens: Iterator[_Token]) -> None:
        self._path = path
        self._tokens = tokens
        self._next = next(tokens)
        self._depth = 0

    def script(self) -> Script:
        statements: list[Statement] = []
        self._skip("\n")
        starts_line = True
        while self._next.text != _END:
            if starts_line and self._next.text in ("{", "}"):
                # People put the brace of an entry on a line of its own. GRUB drops that entry, reports each lone brace
                # and carries on. Where it carries on after any other syntax error is too hard to predict.
                self._take()
                self._expect("\n")
            else:
                statements.append(self._function() if self._next.text == "function" else self._statement())
                starts_line = self._expect(*_SEPARATORS) == "\n" or self._next.text == "\n"
            self._skip("\n")
        return tuple(statements)

    def _statement(self) -> Statement:
        if self._next.text == "if":
            self._take()
            return self._if()
        if self._next.text == "for":
            return self._for()
        if self._next.text in ("while", "until"):
            return self._while()
        return self._command()

    def _function(self) -> Function:
        self._take()
        name = self._name()
        self._skip("\n")
        self._expect("{")
        body = self._body()
        self._expect("}")
        return Function(name, body)

    def _if(self) -> If:
        """Parse what follows `if` or `elif`, up to and including the `fi`."""
        condition = self._body()
        self._expect("then")
        then = self._body()
        following = self._expect("elif", "else", "fi")
        otherwise: Script = ()
        if following == "elif":
            self._descend()
            otherwise = (self._if(),)
            self._depth -= 1
        elif following == "else":
            otherwise = self._body()
            self._expect("fi")
        return If(condition, then, otherwise)

    def _for(self) -> For:
        self._take()
        name = self._name()
        self._expect("in")
        words = self._words()
        self._expect(*_SEPARATORS)
        self._skip("\n")
        return For(name, words, self._loop_body())

    def _while(self) -> While:
        loop = While(self._place())
        self._take()
        self._body()
        self._loop_body()
        return loop

    def _loop_body(self) -> Script:
        self._expect("do")
        body = self._body()
        self._expect("done")
        return body

    def _command(self) -> Command:
        if self._next.text in _NOT_WORDS or self._next.text in _RESERVED_WORDS:
            self._fail()
        place, words = self._place(), self._words()
        block: Script = ()
        if self._next.text == "{":
            self._take()
            block = self._body(is_block=True)
            self._expect("}")
        return Command(place, words, block)

    def _body(self, *, is_block: bool = False) -> Script:
        """Parse one or more statements. Only before the closing brace of a block may the last one lack a separator."""
        self._descend()
        statements: list[Statement] = []
        self._skip("\n")
        while not statements or self._next.text not in _CLOSING_WORDS:
            statements.append(self._statement())
            if not (is_block and self._next.text == "}"):
                self._expect(*_SEPARATORS)
                self._skip("\n")
        self._depth -= 1
        return tuple(statements)

    def _words(self) -> tuple[Word, ...]:
        words = []
        while self._next.text not in _NOT_WORDS:
            words.append(self._take().word)
        return tuple(words)

    def _name(self) -> str:
        if not self._next.text.isidentifier():
            self._fail()
        return self._take().text

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise UnreadableError(f"{self._place()} is nested more than {MAX_DEPTH} levels deep")

    def _take(self) -> _Token:
        token = self._next
        self._next = next(self._tokens, token)
        return token

    def _expect(self, *texts: str) -> str:
        if self._next.text not in texts:
            self._fail()
        return self._take().text

    def _skip(self, text: str) -> None:
        while self._next.text == text:
            self._take()

    def _place(self) -> str:
        return f"line {self._next.line} of {self._path}"

    def _fail(self) -> NoReturn:
        raise _syntax_error(self._path, self._next.line)
