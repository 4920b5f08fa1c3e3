"""Finding the simple commands of a script for dash or BusyBox's ash, and what surrounds each."""

import functools
import re
from dataclasses import dataclass

_END_OF_WORD = r"(?![^ \t\n;&|<>()])"
_KEYWORD = rf"(?:if|while|until|for|case|function|[{{!]){_END_OF_WORD}"
_CLOSING = rf"\)|;[;&]|(?:then|elif|else|fi|do|done|esac|}}){_END_OF_WORD}|\Z"
_BLANK = r"(?:[ \t]|\\\n)*(?:#[^\n]*)?"
_UNQUOTED = r"""[^ \t\n;&|<>()"'`$\\]+|\\.|'[^']*'|\$'(?:[^'\\]|\\.)*'"""
_REDIRECTION = r"\d*(?:<<-|<<|[<>]&|<>|>>|>\||[<>](?!\())|&>>?"
# A test of the last status, at once or by way of a variable.
_READS_STATUS = r"(?:(\w+)=\$\?[;\s]+)?(?:if[ \t]|(?=(?:\[|test)[ \t][^\n;]*\|\|))[^\n;]*\$(?(1)\{?\1\b|\?)"
_ENDS_IN_FAILURE = r"(?:\A|[{;\n])\s*exit(?:[ \t]+(?:[1-9]\d*|\$\?))[;\s]*\}?\s*\Z"

_compiled = functools.cache(functools.partial(re.compile, flags=re.DOTALL))


@dataclass
class Command:
    """`words` are as written, without assignments and redirections.

    `tested` is set in the condition of an `if`, before one that reads `$?`, and on the left of a `||` that
    does not give up.
    `nested` is set where a subshell may be what runs it, and `job` where it becomes a background job's
    own process.
    """

    start: int
    end: int
    words: list[str]
    tested: bool = False
    nested: bool = False
    job: bool = False


def parse(script: str) -> tuple[list[Command], set[str]]:
    """Its commands, and the names of its functions. Raises ValueError where it cannot follow."""
    parser = _Parser(script)
    try:
        parser.whole()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return parser.commands, parser.functions


class _Parser:
    """Recursive descent through the grammar of POSIX, with the few additions of ash."""

    def __init__(self, text: str) -> None:
        self.text, self.at, self.end = text, 0, len(text)
        self.commands: list[Command] = []
        self.functions: set[str] = set()
        self._fatal_functions: set[str] = set()
        self._documents: list[tuple[str, str]] = []

    def whole(self) -> None:
        self._list()
        if self.at < self.end or self._documents:
            raise self._lost()

    def _lost(self) -> ValueError:
        line = self.text.count("\n", 0, self.at) + 1
        return ValueError(f"line {line} is not understood")

    def _peek(self, pattern: str) -> re.Match[str] | None:
        return _compiled(pattern).match(self.text, self.at, self.end)

    def _take(self, pattern: str) -> str:
        if not (found := self._peek(pattern)):
            return ""
        self.at = found.end()
        return found[0]

    def _token(self, pattern: str) -> str:
        self._take(_BLANK)
        return self._take(pattern)

    def _expect(self, *tokens: str) -> str:
        if (token := self._token(_CLOSING)) not in tokens:
            raise self._lost()
        return token

    def _newlines(self) -> None:
        while self._token(r"\n"):
            documents, self._documents = self._documents, []
            for operator, word in documents:
                self._document(operator, word)

    def _mark(self, first: int, flag: str) -> None:
        for command in self.commands[first:]:
            setattr(command, flag, True)

    def _list(self) -> None:
        self._newlines()
        while not self._peek(_CLOSING):
            first = len(self.commands)
            self._and_or()
            if self._token("&"):
                self._mark(first, "nested")
                if self.commands[first:] and "done" not in self.text[self.commands[-1].end : self.at].split():
                    self.commands[-1].job = True
            elif not self._peek(_CLOSING) and not self._take(";") and not self._peek(r"\n"):
                raise self._lost()
            self._newlines()
            if self._peek(_READS_STATUS):
                self._mark(first, "tested")

    def _and_or(self) -> None:
        first = len(self.commands)
        self._pipeline()
        while operator := self._token(r"&&|\|\|"):
            self._newlines()
            left, start = self.commands[first:], self.at
            self._pipeline()
            # `|| exit 1` asks for a failure, and would miss one at the head of a pipeline or inside a loop.
            if operator == "||" and not self._gives_up(start):
                for command in left:
                    command.tested = True

    def _gives_up(self, start: int) -> bool:
        """Whether what has been read since `start` ends the script with a failure."""
        text = re.sub(r"[ \t]#[^\n\"']*\Z", "", self.text[start : self.at]).strip()
        return bool(re.search(_ENDS_IN_FAILURE, text)) or text.partition(" ")[0] in self._fatal_functions

    def _pipeline(self) -> None:
        first = len(self.commands)
        self._command()
        while self._token(r"\|(?!\|)"):
            self._mark(first, "nested")
            self._newlines()
            self._command()

    def _command(self) -> None:
        first = len(self.commands)
        match self._token(rf"\(|{_KEYWORD}"):
            case "":
                self._simple()
            case "!":
                self._command()
            case "function":
                name = self._next_word()
                self._token(r"\([ \t]*\)")
                self._function(name)
            case "(" | "{" as opening:
                self._list()
                self._expect(")" if opening == "(" else "}")
            case "if":
                self._if(first)
            case "case":
                self._case()
            case loop:
                self._loop(loop)
        while self._redirection():
            pass

    def _function(self, name: str) -> None:
        first = len(self.commands)
        self.functions.add(name)
        self._newlines()
        start = self.at
        self._command()
        self._mark(first, "nested")
        if self._gives_up(start):
            self._fatal_functions.add(name)

    def _if(self, first: int) -> None:
        self._list()
        self._mark(first, "tested")
        self._expect("then")
        self._list()
        closing = self._expect("elif", "else", "fi")
        if closing == "elif":
            self._if(len(self.commands))
        elif closing == "else":
            self._list()
            self._expect("fi")

    def _loop(self, keyword: str) -> None:
        if keyword == "for":
            self._next_word()
            self._newlines()
            while not self._peek(_CLOSING) and self._next_word():
                pass
            self._token(";")
            self._newlines()
        else:
            self._list()
        self._expect("do")
        self._list()
        self._expect("done")

    def _case(self) -> None:
        self._next_word()
        self._newlines()
        if self._next_word() != "in":
            raise self._lost()
        self._newlines()
        while not self._token(f"esac{_END_OF_WORD}"):
            self._token(r"\(")
            while self._next_word() and self._token(r"\|"):
                pass
            self._expect(")")
            self._list()
            if self._expect(";;", ";&", "esac") == "esac":
                return
            self._newlines()

    def _simple(self) -> None:
        start = end = self.at
        words: list[str] = []
        while True:
            in_brackets = words[:1] == ["[["] and words[-1] != "]]"
            if not self._redirection():
                if not (word := self._next_word() or (in_brackets and self._take(r"&&|\|\|"))):
                    break
                if words or not _compiled(r"[A-Za-z_]\w*=").match(word):
                    words.append(word)
            end = self.at
        if len(words) == 1 and self._take(r"\([ \t]*\)"):
            self._function(words[0])
        elif end == start:
            raise self._lost()
        else:
            self.commands.append(Command(start, end, words))

    def _redirection(self) -> bool:
        if not (operator := self._token(_REDIRECTION)):
            return False
        if not (word := self._next_word()):
            raise self._lost()
        if "<<" in operator:
            self._documents.append((operator, word))
        return True

    def _document(self, operator: str, word: str) -> None:
        plain = "".join(character for character in word if character not in "\\'\"")
        tabs = r"\t*" if operator.endswith("-") else ""
        last_line = re.compile(rf"^{tabs}{re.escape(plain)}$\n?", re.MULTILINE)
        if not (last := last_line.search(self.text, self.at, self.end)):
            raise self._lost()
        if plain == word:
            end, self.end = self.end, last.start()
            while self.at < self.end:
                _ = self._expansion(quoted=True) or self._take(r"[^$`\\]+|\\?.")
            self.end = end
        self.at = last.end()

    def _next_word(self) -> str:
        self._take(_BLANK)
        start = self.at
        while self._take(_UNQUOTED) or self._double_quotes() or self._expansion(quoted=False):
            pass
        return self.text[start : self.at]

    def _double_quotes(self) -> bool:
        if not self._take('"'):
            return False
        while not self._take('"'):
            if not (self._take(r'[^"$`\\]+|\\.') or self._expansion(quoted=True)):
                raise self._lost()
        return True

    def _expansion(self, *, quoted: bool) -> bool:
        first = len(self.commands)
        opening = self._take(r"\$(?:\(\(?|[{$])?|`") or ("" if quoted else self._take(r"[<>]\("))
        if opening == "$((":
            self._until(")", quoted=True)
            self._until(")", quoted=True)
        elif opening == "${":
            self._until("}", quoted=quoted)
        elif opening == "`":
            self._backquotes()
        elif opening.endswith("("):
            documents, self._documents = self._documents, []
            self._list()
            self._expect(")")
            self._documents[:0] = documents
        self._mark(first, "nested")
        return bool(opening)

    def _until(self, closing: str, *, quoted: bool) -> None:
        while not self._take(re.escape(closing)):
            if closing == ")" and self._take(r"\("):
                self._until(")", quoted=quoted)
            elif not (
                self._double_quotes()
                or self._expansion(quoted=quoted)
                or self._take(r"\\?." if quoted else r"'[^']*'|\\?.")
            ):
                raise self._lost()

    def _backquotes(self) -> None:
        if not (inside := self._peek(r"((?:[^`\\]|\\.)*)`")):
            raise self._lost()
        # With these escapes, what the shell runs is not the text as it stands.
        if not re.search(r"""\\[$`\\"]""", inside[1]):
            end, self.end = self.end, inside.end(1)
            documents, self._documents = self._documents, []
            self.whole()
            self.end, self._documents = end, documents
        self.at = inside.end()
