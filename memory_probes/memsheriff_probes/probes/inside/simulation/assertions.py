"""Lets a test go on past an `assert` that fails on a made-up value, so that the rest of it is measured."""

import ast
import builtins
from collections.abc import Callable
from typing import Any

from memsheriff_probes.probes.inside.imports import Imports

_NAME = "_memsheriff_excuses"
_WRAPPER = f"try:\n pass\nexcept AssertionError:\n if not {_NAME}():\n  raise"


def excuse_assertions(imports: Imports, is_excused: Callable[[], bool]) -> None:
    """In the files whose assertions pytest rewrites anyway."""

    def amend(rewrite: Any) -> None:
        visit = rewrite.AssertionRewriter.visit_Assert

        def visit_excusing(rewriter: Any, assertion: ast.Assert) -> list[ast.stmt]:
            (wrapper,) = ast.parse(_WRAPPER).body
            for node in ast.walk(wrapper):
                ast.copy_location(node, assertion)
            assert isinstance(wrapper, ast.Try)
            wrapper.body = visit(rewriter, assertion)
            return [wrapper]

        rewrite.AssertionRewriter.visit_Assert = visit_excusing
        # A real run must share no bytecode with this one.
        rewrite._read_pyc = rewrite._write_pyc = lambda *_: None

    setattr(builtins, _NAME, is_excused)
    imports.amend("_pytest.assertion.rewrite", amend)
