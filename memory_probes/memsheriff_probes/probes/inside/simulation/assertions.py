"""Lets a test go on past an assertion that fails on a made-up value, so that the rest of it is measured."""

import ast
import builtins
import importlib
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from memsheriff_probes.probes.inside.imports import Imports

_NAME = "_memsheriff_excuses"
_WRAPPER = f"try:\n pass\nexcept AssertionError:\n if not {_NAME}():\n  raise"
_COMPARES = re.compile(r"assert_?(?!.*(?:[rR]aises|[wW]arn|Logs|gc_cycles))\w+")


def excuse_assertions(imports: Imports, is_excused: Callable[[], bool]) -> None:
    _excuse_statements(imports, is_excused)

    def excusing(assertion: Callable[..., None]) -> Callable[..., None]:
        @wraps(assertion)
        def check(*args: Any, **kwargs: Any) -> None:
            try:
                assertion(*args, **kwargs)
            except AssertionError:
                if not is_excused():
                    raise

        return check

    def amend(owner: Any) -> None:
        for name in filter(_COMPARES.fullmatch, dir(owner)):
            setattr(owner, name, excusing(getattr(owner, name)))

    amend(importlib.import_module("torch.testing"))
    amend(importlib.import_module("unittest").TestCase)
    imports.amend("numpy.testing", amend)


def _excuse_statements(imports: Imports, is_excused: Callable[[], bool]) -> None:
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
        # A real run must share no bytecode of the project's tests with this one. Plugins' may be read.
        read = rewrite._read_pyc
        rewrite._read_pyc = lambda file, *rest: read(file, *rest) if "-packages/" in str(file) else None
        rewrite._write_pyc = lambda *_: None

    setattr(builtins, _NAME, is_excused)
    imports.amend("_pytest.assertion.rewrite", amend)
