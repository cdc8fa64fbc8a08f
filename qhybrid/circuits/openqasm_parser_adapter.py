"""Adapter for the private API of `openqasm3`'s ANTLR parser.

`openqasm3.parse` offers no SLL prediction mode, which is ten times as fast as its default.
"""

import contextlib
import io

from antlr4 import BailErrorStrategy, CommonTokenStream, InputStream, PredictionMode
from antlr4.error.ErrorListener import ErrorListener
from antlr4.error.Errors import ParseCancellationException
from openqasm3 import ast, parser


def parse_syntax_tree(source: str) -> ast.Program:
    """Return the syntax tree of the OpenQASM 3 `source`.

    SLL prediction returns the correct tree or fails. On failure, the full LL parser either returns
    the tree or raises an error that locates the invalid token.
    """
    with contextlib.redirect_stderr(io.StringIO()):  # The parser also prints its errors.
        if parser.parse_version(source) in (None, (3,), (3, 0), (3, 1)):
            with contextlib.suppress(ParseCancellationException):
                return _parse_in_sll_mode(source)
        try:
            return parser.parse(source)
        except parser.QASM3ParsingError as error:
            causes = getattr(error.__cause__, "args", None) or [None]
            if (token := getattr(causes[0], "offendingToken", None)) is None:
                raise
            raise ValueError(
                f"syntax error on or before line {token.line}, at `{token.text}`"
            ) from None


class _CancelingErrorListener(ErrorListener):
    def syntaxError(self, *_: object) -> None:
        raise ParseCancellationException("")


def _parse_in_sll_mode(source: str) -> ast.Program:
    lexer = parser.qasm3Lexer(InputStream(source))
    lexer.addErrorListener(_CancelingErrorListener())
    sll_parser = parser.qasm3Parser(CommonTokenStream(lexer))
    sll_parser._errHandler, sll_parser._interp.predictionMode = (
        BailErrorStrategy(),
        PredictionMode.SLL,
    )
    return parser.QASMNodeVisitor().visitProgram(sll_parser.program())
