"""What `f.explain` says."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from tape.compiler.ir.graph import Call, Graph
from tape.compiler.ir.nodes import Node
from tape.compiler.passes.kernels import ACCESSES, Loop
from tape.compiler.passes.pipeline import Schedule
from tape.compiler.passes.tiling import TiledLoop
from tape.compiler.trace.arguments import Arguments, Counter
from tape.core.containers import nest
from tape.core.containers.adapters import adapter_for

_MOST_LINES = 40


class History:
    """How often a function has been traced, and why it last was."""

    def __init__(self) -> None:
        self.count, self.reason, self._last = 0, "", dict[str, str]()

    def note(self, arguments: Arguments, again: bool, changed: Sequence[str]) -> None:
        now = dict(_leaves([*enumerate(arguments.args), *arguments.kwargs.items()], "argument "))
        changes = [
            f"{name} was {self._last.get(name, 'absent')} and is {now.get(name, 'absent')}"
            for name in {**self._last, **now}
            if self._last.get(name) != now.get(name)
        ]
        if not self.count:
            self.reason = "it was the first call"
        elif changed:
            self.reason = ", ".join(f"`{name}`" for name in changed[:3]) + " changed"
        elif again:
            self.reason = "a guard on a value failed"
        else:
            self.reason = (
                "; ".join(changes[:3]) or "it was called under a tape, or with another object"
            )
        self.count, self._last = self.count + 1, now

    def __str__(self) -> str:
        last = f", last because {self.reason}" * bool(self.count)
        return f"Traced {counted(self.count, 'time')}{last}."


def _leaves(
    items: Iterable[tuple[Any, Any]], prefix: str, suffix: str = ""
) -> Iterable[tuple[str, str]]:
    for key, value in items:
        name, children = f"{prefix}{key!r}{suffix}", nest.children(value)
        if children:
            yield from _leaves(children.items(), f"{name}[", "]")
        else:
            yield name, _described(value)


def _described(value: Any) -> str:
    if type(value) in (float, complex, Counter):
        return "int" if type(value) is Counter else type(value).__name__
    if adapter_for(type(value)):
        return f"a {type(value).__name__}"
    if not hasattr(value, "flags") or (not value.shape and value.dtype.kind not in "fc"):
        return f"{value!r:.40}"
    flags = value.flags
    order = "" if flags.c_contiguous else " in F order" if flags.f_contiguous else " strided"
    device = getattr(value, "device", "cpu")
    where = "" if device == "cpu" else f" on {device if type(device) is str else 'a GPU'}"
    return f"{value.dtype}{list(value.shape)}{order}{where}"


def signature(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    found = [text for _, text in _leaves([*enumerate(args), *kwargs.items()], "")]
    return ", ".join(found[:8] + ["..."] * (len(found) > 8))


def report(graph: Graph, schedule: Schedule | None, loops: Sequence[str] = ()) -> str:
    guards = sum(found is not None for found in graph.path)
    lines = [f"Graph: {counted(len(graph.calls), 'op')}, {counted(guards, 'guard')}"]
    lines += _listed([_call(graph, call) for call in graph.calls[:_MOST_LINES]], len(graph.calls))
    if loops:
        lines += "", "Loops:", *_listed([*loops[:_MOST_LINES]], len(loops))
    if schedule is None:
        why = f"through {graph.device.name!r}" if graph.device else "since there is no C compiler"
        return "\n".join([*lines, "", f"It is replayed op by op, {why}."])
    native = collections.Counter[Any]()
    host = collections.Counter[str]()
    for item in schedule.order:
        if isinstance(item, TiledLoop):
            native[item.threads, len(item.local), *[step.kernel for step in item.steps]] += 1
        elif type(item.kernel) is Node:
            if "loop" not in item.kernel.attr.call.attrs:
                host[item.kernel.op] += 1
        else:
            native[item.kernel] += 1
    lines += "", f"Kernels: {counted(native.total(), 'call')} of {len(native)}"
    shown = [f"{count} x {_kernel(key)}" for key, count in list(native.items())[:_MOST_LINES]]
    lines += _listed(shown, len(native))
    memory = schedule.memory
    lines += "", f"Memory: an arena of {_size(memory.size)}, for {_size(memory.unshared)} of values"
    fallbacks = ", ".join(f"{name} ({count})" for name, count in host.most_common())
    other = f"the ops of {graph.device.name!r}" if graph.device else "NumPy"
    return "\n".join([*lines, "", f"Fell back to {other}: {fallbacks or 'nothing'}"])


def _call(graph: Graph, call: Call) -> str:
    def operand(x: Any) -> str:
        if type(x) is not tuple:
            return str(x)
        whole = x[2] is graph.buffers[x[0]] or x[0] in graph.constants
        return f"v{x[0]}" if whole else f"view(v{x[0]}, {list(x[2].shape)})"

    results = [
        f"v{n}: {graph.buffers[n].dtype}{list(graph.buffers[n].shape)}" for n in call.results
    ]
    made = f"{', '.join(results)} = " if results else ""
    return f"{made}{call.name}({', '.join(map(operand, call.operands))})"


def _kernel(key: Any) -> str:
    if type(key) is tuple:
        threads, local, *kernels = key
        head = f"in tiles on {counted(threads, 'thread')}, {counted(local, 'value')} kept in cache:"
        return "\n      ".join([head, *map(_kernel, kernels)])
    if type(key) is not Loop:
        return f"{key.name} of " + ", ".join(str(list(x.shape)) for x in key.operands[:2])
    ops = [f"reduce {line[4]}" if line[0] == "reduce" else line[0] for line in key.code]
    counts = collections.Counter(
        op for op in ops if op not in ACCESSES - {"take", "scatter", "scatter_add"}
    )
    summary = ", ".join(op if n == 1 else f"{n} {op}" for op, n in counts.items()) or "copy"
    return f"loop over {list(key.domain)}: {summary}" if key.domain else f"scalars: {summary}"


def _listed(lines: list[str], total: int) -> list[str]:
    rest = [f"and {total - len(lines):,} more"] if total > len(lines) else []
    return [f"  {line}" for line in lines + rest]


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"
