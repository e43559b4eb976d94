"""What an op is, and how its derivative rules are attached to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, NoReturn

import numpy as np

from tape.backends import Array, Kernel
from tape.errors import NoGradientError

# Note [Complex cotangents]
# Users get dL/dRe + i dL/dIm. Rules pass its conjugate, dL/dRe - i dL/dIm, because then the rule
# of a holomorphic op is `g * f'(x)` and that of a linear op is its plain transpose, exactly as for
# real numbers. The conjugate is taken where gradients enter and leave a backward pass.


class Kind(IntEnum):
    """The structure of an op. Its forward mode and its batching are derived from this."""

    ELEMENTWISE = auto()
    """Broadcasts its inputs. Each rule scales `g`, element by element."""
    REDUCTION = auto()
    """Its output broadcasts against its input. The rule scales `g` by each element's weight."""
    LINEAR = auto()
    """Moves, copies or adds up elements. The rule is its transpose, and works on masks too."""
    MULTILINEAR = auto()
    """Linear in each input, with weights of any sign. Each rule is a transpose."""
    WRITE = auto()
    """Changes its first input in place. Its rule takes over the gradient's buffer."""
    GENERAL = auto()
    """Anything else that has a derivative."""
    CONSTANT = auto()
    """Has no derivative but zero, so its results are never tracked."""


class Part(Enum):
    """What a rule's parameter stands for."""

    INPUT = auto()  # an input's name: its value, which is saved
    REST = auto()  # the name of the op's `*inputs`: their values, which are saved
    OUT = auto()  # `out`: the output, or a tuple of outputs, which is saved
    ATTR = auto()  # an attribute's name
    SHAPE = auto()  # an input's name plus `_shape`
    DTYPE = auto()  # an input's name plus `_dtype`
    POSITION = auto()  # `position`: which input the rule is being asked about
    NEEDS = auto()  # `needs`: for a joint rule, whether each input's gradient is wanted
    USED = auto()  # `used`: for a joint rule, each output's mask, or None: see Note [Masks]


_ATTR, _INPUT, _SHAPE = Part.ATTR, Part.INPUT, Part.SHAPE  # an Enum's attributes are slow


@dataclass(frozen=True, slots=True)
class Rule:
    """A function from the output's gradient, and whatever else it names, to an input's."""

    function: Callable[..., Any]
    parts: tuple[tuple[Part, Any], ...]
    missing: bool = False
    """It only raises, because no rule was attached."""

    def arguments(
        self,
        position: int,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any],
        outputs: Sequence[Any],
        keep: Callable[[Any], Any],
    ) -> tuple[Any, ...]:
        """What it names of one call. Values, or lists of them, are passed through `keep`."""
        values = []
        for part, which in self.parts:
            if part is _ATTR:
                value = attrs[which]
            elif part is _INPUT:
                value = keep(inputs[which])
            elif part is _SHAPE:
                value = getattr(inputs[which], "shape", ())
            elif part is Part.POSITION:
                value = position
            elif part is Part.OUT:
                value = keep(outputs[0] if len(outputs) == 1 else list(outputs))
            elif part is Part.REST:
                value = keep(list(inputs[which:])) if len(inputs) > which else ()
            elif part is Part.DTYPE:
                x = inputs[which]
                value = x.dtype if hasattr(x, "dtype") else np.result_type(x)
            else:
                value = part  # `needs` is known only when a gradient is asked for
            values.append(value)
        return tuple(values)


@dataclass(eq=False, slots=True)
class Op:
    """A primitive: the description that kernels, rules and recorders share."""

    name: str
    kind: Kind
    reference: Kernel
    """The op in NumPy. Unless it is a view or a write, it returns new memory."""
    inputs: tuple[str, ...]
    rest: str | None = None
    """The name of any further inputs."""
    attrs: tuple[str, ...] = ()
    """Immutable keyword arguments. `axis` is a non-negative int or a tuple of them, and an op
    that has it treats all other axes alike."""
    view: bool = False
    """Whether the result may be a view of the first input."""
    stacked: bool = False
    """Whether all inputs are stacks of items of one rank, whose leading axes broadcast."""
    rules: list[Rule | None] = field(init=False)
    """One for each input and one for the rest. None stands for a derivative of zero."""
    joint: Rule | None = None
    """In place of `rules`: one that returns a tuple, for ops whose gradients share their work."""
    jvp: Rule | None = None
    """For forward mode, where neither the kind nor transposing the rules will do."""
    must_be_linear: bool = False
    """Its rule is a user's, so forward mode checks that it is linear before transposing it."""

    def __post_init__(self) -> None:
        constant = self.kind is Kind.CONSTANT
        self.rules = [None if constant else self._missing(name) for name in self.parameters]

    @classmethod
    def from_function(
        cls, function: Kernel, kind: Kind, view: bool = False, stacked: bool = False
    ) -> Op:
        """Positional parameters are the inputs, and keyword-only ones the attributes."""
        spec = inspect.getfullargspec(function)
        name = function.__name__.rstrip("_")
        if spec.kwonlydefaults:
            raise TypeError(
                f"The attributes of {name} cannot have defaults, since its rules see only what a "
                "call gives. Put the defaults on a function that calls it."
            )
        inputs, attrs = tuple(spec.args), tuple(spec.kwonlyargs)
        return cls(name, kind, function, inputs, spec.varargs, attrs, view, stacked)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.inputs if self.rest is None else (*self.inputs, self.rest)

    def rule_for(self, position: int) -> Rule | None:
        return self.rules[min(position, len(self.rules) - 1)]

    def read_rule(self, function: Callable[..., Any]) -> Rule:
        """Work out from its parameters' names what `function` needs."""
        known: dict[str, tuple[Part, Any]] = {
            "out": (Part.OUT, None),
            "position": (Part.POSITION, None),
            "needs": (Part.NEEDS, None),
            "used": (Part.USED, None),
            **{name: (Part.ATTR, name) for name in self.attrs},
        }
        for position, name in enumerate(self.inputs):
            known[name] = Part.INPUT, position
            known[f"{name}_shape"] = Part.SHAPE, position
            known[f"{name}_dtype"] = Part.DTYPE, position
        if self.rest is not None:
            known[self.rest] = Part.REST, len(self.inputs)
        names: Sequence[str] = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        if unknown := [name for name in names if name not in known]:
            raise TypeError(f"A rule of {self.name} names {unknown}. It may name {sorted(known)}.")
        return Rule(function, tuple(known[name] for name in names))

    def _missing(self, name: str) -> Rule:
        op_name = self.name

        def refuse(g: Array) -> NoReturn:
            raise NoGradientError(
                f"{op_name} has no derivative rule for its argument {name!r}. Wrap that argument "
                "in tape.stop_gradient, or supply a rule with tape.custom_gradient."
            )

        return Rule(refuse, (), missing=True)
