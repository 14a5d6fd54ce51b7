"""A regular-expression scanner that tracks line numbers."""

import io
import re

from probkit.bayesnet.formats.builder import ParseError, format_excerpt


def decode_text(content: bytes) -> str:
    """Decode a file. Invalid UTF-8 is allowed in comments; `NetworkBuilder` rejects it in names."""
    if b"\0" in content:
        raise ParseError(
            1, "this is not UTF-8 text. Save it as UTF-8, or end its name with .gz if it is gzipped."
        )
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="surrogateescape").read()


def strip_comments(text: str, string: str, comment: str) -> str:
    """Replace each comment by whitespace, preserving line numbers and string literals."""
    return re.sub(f"({string})|{comment}", lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)


def compile_token(pattern: str) -> re.Pattern[str]:
    """Compile a pattern for `Scanner`, which also consumes trailing whitespace."""
    return re.compile(rf"(?:{pattern})\s*+")


class Scanner:
    """A forward-only cursor in a text. Invariant: it is at the end, or at a non-whitespace character."""

    def __init__(self, text: str) -> None:
        self._text, self._position, self.line = text, 0, 1
        self.accept_token(compile_token(""))

    @property
    def is_at_end(self) -> bool:
        """Whether the entire text has been consumed."""
        return self._position == len(self._text)

    def accept_token(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consume the pattern if it matches at the cursor."""
        if match := pattern.match(self._text, self._position):
            start, self._position = match.span()
            self.line += self._text.count("\n", start, self._position)
        return match

    def expect_token(
        self, pattern: re.Pattern[str], description: str, node: str | None = None
    ) -> re.Match[str]:
        """Consume the pattern, or raise `ParseError`."""
        if match := self.accept_token(pattern):
            return match
        raise self.create_error(description, node)

    def create_error(self, description: str, node: str | None = None) -> ParseError:
        """Create the error for a missing token."""
        actual = "the end of the file" if self.is_at_end else format_excerpt(self._text[self._position :])
        return ParseError(
            self.line, f"{'needs' if node else 'expected'} {description}; found {actual}.", node
        )
