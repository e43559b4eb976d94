"""`f.export`: a trace that holds for every input of its signature, written out as C."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tape._variable import Variable
from tape.backends.native.toolchain import NoCompilerError, find_compiler
from tape.compiler.export import folder as folders
from tape.compiler.export import signature, tracing
from tape.compiler.export.interface import Interface, Parameter
from tape.compiler.export.lowering import GraphLowering, expanded
from tape.compiler.export.procedures import Refusal, Unit, identifier
from tape.compiler.export.signature import Node
from tape.compiler.ir.lines import Line
from tape.compiler.ir.nodes import code_of
from tape.compiler.loops.ir.statements import Buffer
from tape.compiler.loops.rolled import flat
from tape.compiler.trace.capture import Capture
from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.symbols import Form, Place
from tape.core.tensor import Tensor
from tape.errors import TapeError


def export(f: Callable[..., Any], folder: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    if not isinstance(folder, str | os.PathLike):
        raise TapeError(f"export takes a folder first, but got {type(folder).__name__}.")
    if recording.frame().is_active:
        raise TapeError("A function cannot be exported while a tape, a vmap or a trace is open.")
    stem, folder = identifier(Path(os.path.abspath(folder)).name), Path(folder).resolve()
    folders.check_replaceable(folder)
    exporter = _Exporter(f, stem if stem[:1].isalpha() else f"f_{stem}".rstrip("_"))
    try:
        find_compiler()
        entries, files = exporter.run(*nest.map_leaves(_own_copy, (tuple(args), kwargs)))
    except NoCompilerError as error:
        raise TapeError(f"An export needs a C compiler, but {error}.") from None
    except Refusal as refusal:
        line = refusal.line or _first_line(f)
        source = linecache.getline(*line).strip() if line else ""
        raise TapeError(
            f"{exporter.title} cannot be exported, because {refusal.reason}."
            + f"\n  at {line}{': ' * bool(source)}{source}" * bool(line)
        ) from None
    folders.write(folder, entries, files)


def _own_copy(x: Any) -> Any:
    """The trace must hold for arrays in C's order that share nothing."""
    if type(x) is Variable:
        raise Refusal("an argument is a Variable (close over it, or pass its value)")
    x = x.numpy() if isinstance(x, Tensor) else x
    return np.array(x, order="C") if type(x) in (np.ndarray, np.memmap) else x


def _first_line(f: Any) -> Line | None:
    code = getattr(inspect.unwrap(f), "__code__", None)
    return code and Line(code.co_filename, code.co_firstlineno)


class _Output:
    """Stands in the result for what lies at a place."""

    def __init__(self, place: Place) -> None:
        self.place = place


class _Exporter:
    def __init__(self, f: Callable[..., Any], name: str) -> None:
        self.f, self.name, self.title = f, name, getattr(f, "__name__", "function")
        self.unit = Unit(expanded)
        self.parameters: list[Parameter] = []
        self.outputs: list[tuple[Buffer, Place]] = []

    def run(self, args: Any, kwargs: Any) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The entries of the manifest, and the files."""
        named = [*zip(_positional_names(self.f, len(args)), args, strict=True), *kwargs.items()]
        nodes = [signature.outline(value, name, self._input) for name, value in named]
        arguments, captured = tracing.trace(self.f, args, kwargs)
        graph, count = captured.graph, len(self.parameters)
        written = dict(
            zip(captured.written, graph.outputs[::-1][: len(captured.written)][::-1], strict=True)
        )
        for k, leaf in enumerate(x for node in nodes for x in signature.leaves(node)):
            if k in written:
                leaf["is_written"], about = True, f"{self.parameters[k].about}, which is changed"
                self.parameters[k] = self.parameters[k]._replace(
                    about=about, is_written=True, by_value=False
                )
        given = [written.get(k, (n, 0, graph.buffers[n])) for k, n in enumerate(graph.inputs)]
        stand_ins = list(map(_Output, [*graph.outputs, *given[:count]]))
        result = signature.outline(captured.build(stand_ins), "result", self._output)
        variables = {}
        for variable, number in zip(captured.variables, graph.inputs[count:], strict=True):
            like = graph.buffers[number]
            variables[Buffer(like.dtype, like.size)] = flat(arguments.value_of(variable), like)
        inputs = [parameter.buffer for parameter in self.parameters[:count]]
        parts = self._lower(
            captured, [*inputs, *variables], [(inputs[k], written[k]) for k in written]
        )
        listed = ", ".join(
            f"{name}: {signature.text(node)}" for (name, _), node in zip(named, nodes, strict=True)
        )
        text = f"{self.title}({listed}) -> {signature.text(result)}"
        interface = Interface(self.name, text, self.unit, self.parameters, parts, variables)
        entries = {
            "name": self.name,
            "signature": text,
            "arguments": [
                {"name": name, "is_positional": k < len(args), "value": node}
                for k, ((name, _), node) in enumerate(zip(named, nodes, strict=True))
            ],
            "result": result,
            "work_size": interface.work_size,
            "errors": self.unit.messages,
        }
        return entries, interface.files()

    # The parameters of the entry point.

    def _input(self, value: Any, path: str) -> Node | None:
        if type(value) in (float, complex):
            form = Form.WEAK
        elif type(value) is np.ndarray or isinstance(value, np.inexact):
            form = Form.SCALAR if isinstance(value, np.generic) else Form.ARRAY
        else:
            return None
        node = self._parameter(f"in_{path}", path, np.asarray(value), form, is_written=False)
        self.unit.labels[self.parameters[-1].buffer] = identifier(path)
        return node

    def _output(self, value: Any, path: str) -> Node | None:
        if type(value) is not _Output:
            return None
        like = value.place[2]
        node = self._parameter("out" + path.removeprefix("result"), path, like, like.form, True)
        self.outputs.append((self.parameters[-1].buffer, value.place))
        return node

    def _parameter(self, name: str, path: str, like: Any, form: Form, is_written: bool) -> Node:
        if code_of(like.dtype)[0] == "V":
            raise Refusal(f"{path} is of {like.dtype}, which C99 does not have")
        name = identifier(name)
        while name in ("in", *[parameter.name for parameter in self.parameters]):
            name += "_"
        node: Node = {"kind": signature.FORMS[form], "name": name}
        node |= {"dtype": like.dtype.name, "shape": list(like.shape)}
        about, by_value = f"{path}: {signature.text(node)}", not like.shape and not is_written
        buffer = Buffer(np.dtype(like.dtype.name), like.size)
        self.parameters.append(Parameter(name, buffer, about, is_written, by_value))
        return node

    def _lower(
        self, captured: Capture, inputs: Sequence[Buffer], written: Sequence[tuple[Buffer, Place]]
    ) -> Any:
        lowering = GraphLowering(self.unit, graph := captured.graph, inputs)
        guard = tracing.first_varying_guard(graph, len(inputs) - len(captured.variables))
        for call, lines in tracing.located(graph):
            line = lines[0] if lines else None
            if call is guard:
                raise Refusal(_why_guarded(captured, lines), line)
            if call.check is not None and any(map(_is_in_try, lines)):
                raise Refusal("an op that can fail is inside a `try`", line)
            lowering.lower(call, line)
        for buffer, place in [*self.outputs, *written]:
            if (buffer, place) in written:  # only once nothing else reads it, or can fail
                lowering.cut()
            lowering.store(buffer, place)
        return lowering.finish([buffer for buffer, _ in [*self.outputs, *written]])


def _positional_names(f: Any, count: int) -> list[str]:
    names: list[str] = []
    with suppress(TypeError, ValueError):  # it has no signature
        parameters = inspect.signature(f).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names[:count] + [f"args[{k}]" for k in range(count - len(names))]


def _why_guarded(captured: Capture, lines: Sequence[Line]) -> str:
    """A note on a loop or a branch at one of the guard's lines may say more."""
    reason = (
        "it reads a value into Python that other inputs would change, as `.item()`, a slice's "
        "bounds or an index into a list do"
    )
    starts = tuple([f"{line}: " for line in lines])
    notes = [x for x in captured.loops if x.startswith(starts) and ", because " in x]
    return "; ".join([reason, *[note for note in notes if "is short" not in note]])


def _is_in_try(line: Line) -> bool:
    return line.number in _lines_in_tries("".join(linecache.getlines(line.filename)))


@lru_cache(maxsize=16)
def _lines_in_tries(source: str) -> set[int]:
    """The lines whose errors a file may catch. A function may be called from outside the `try` in
    which it is defined."""

    def own_lines(node: ast.AST) -> set[int]:
        found = set(range(node.lineno, node.end_lineno + 1))  # type: ignore[attr-defined]
        inner = [x for x in ast.walk(node) if isinstance(x, ast.FunctionDef | ast.Lambda)]
        return found.difference(*[range(x.lineno, (x.end_lineno or 0) + 1) for x in inner])

    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return set()
    tries = [node for node in nodes if isinstance(node, ast.Try | ast.TryStar) and node.handlers]
    return {number for node in tries for statement in node.body for number in own_lines(statement)}
