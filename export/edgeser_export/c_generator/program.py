"""The generator's intermediate representation: operations on strided views of float buffers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import resources
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

_VALUES_PER_LINE = 16


class UnsupportedGraphError(Exception):
    """The graph has an operator, attribute or data type that the generator does not implement."""


@dataclass(frozen=True)
class StepFunction:
    """The parts of the C code of `edgeser_step`."""

    definitions: str
    body: str
    scratch_fields: str
    supports_in_place_state: bool


@dataclass(eq=False)
class Buffer:
    size: int
    name: str = ""
    """The C array of an argument or a constant. It is empty for a buffer in the scratch memory."""
    scratch_offset: int = 0


@dataclass(frozen=True, eq=False)
class View:
    """A tensor. `indices` has its shape, and holds each element's index in `buffer`."""

    buffer: Buffer
    indices: Array
    row_stride: int = 0
    """In a row loop, the number of elements by which the view advances at each iteration."""

    @property
    def shape(self) -> Shape:
        return tuple(self.indices.shape)

    @property
    def offset(self) -> int:
        return int(self.indices.flat[0])

    @property
    def strides(self) -> Shape:
        return tuple(
            int(self.indices.take(1, axis).flat[0]) - self.offset if length > 1 else 0
            for axis, length in enumerate(self.shape)
        )

    @property
    def is_strided(self) -> bool:
        """Whether `offset` and `strides` describe `indices`, as operations require."""
        if not self.indices.size:
            return True
        return all(
            (np.diff(self.indices, axis=axis) == stride).all()
            for axis, stride in enumerate(self.strides)
        )

    def __getitem__(self, key: Any) -> "View":
        return self.rearrange(lambda indices: indices[key])

    def rearrange(self, function: Callable[[Array], Array]) -> "View":
        return replace(self, indices=np.asarray(function(self.indices)))

    def broadcast(self, shape: Shape) -> "View":
        return self.rearrange(lambda indices: np.broadcast_to(indices, shape))

    def format_element(self, *terms: tuple[str, int]) -> str:
        """Return a C lvalue. Each of `terms` is a loop variable and its stride."""
        products = [
            variable if stride == 1 else f"{variable} * {stride}"
            for variable, stride in (("row", self.row_stride), *terms)
            if stride
        ]
        index = " + ".join([str(self.buffer.scratch_offset + self.offset), *products])
        return f"{self.buffer.name or 'memory'}[{index}]"

    def format_pointer(self) -> str:
        return f"&{self.format_element()}"


@dataclass(eq=False)
class Operation:
    """`format_code` receives the outputs and then the inputs, once they have addresses."""

    outputs: list[View]
    inputs: list[View]
    format_code: Callable[..., str]
    is_row_wise: bool = True
    """Whether index i of each output's first axis depends only on index i of each input's."""
    starts_row_loop: bool = False
    is_copy: bool = False

    @property
    def views(self) -> list[View]:
        return self.outputs + self.inputs


def create_view(shape: Shape, name: str = "") -> View:
    """Return a contiguous view of a new buffer: the C array `name`, or scratch memory."""
    size = math.prod(shape)
    return View(Buffer(size, name), np.arange(size).reshape(shape))


@dataclass
class Program:
    operations: list[Operation] = field(default_factory=list)
    _kernels: dict[str, None] = field(default_factory=dict)
    _constant_names: dict[tuple[str, bytes], str] = field(default_factory=dict)

    def add_kernel(self, name: str, **substitutions: str) -> None:
        """Include kernels/NAME.c once, with its `${placeholders}` replaced."""
        text = resources.files(__package__).joinpath(f"kernels/{name}.c").read_text()
        self._kernels[Template(text).substitute(substitutions)] = None

    def add_constant(self, values: Array) -> str:
        """Return the name of a C array with `values`. Equal arrays are stored once."""
        key = values.dtype.name, values.tobytes()
        return self._constant_names.setdefault(key, f"constant_{len(self._constant_names)}")

    def get_view(self, value: View | Array) -> View:
        if isinstance(value, View):
            return value
        if value.dtype not in (np.float32, np.bool_):
            raise UnsupportedGraphError(f"arithmetic in {value.dtype}")
        name = self.add_constant(value.astype(np.float32)) if value.size else ""
        return create_view(value.shape, name)

    def format_definitions(self) -> str:
        arrays = (
            _format_array(name, np.frombuffer(data, dtype))
            for (dtype, data), name in self._constant_names.items()
        )
        return "\n".join([*self._kernels, *arrays])


def get_c_type(values: Array) -> str:
    return "float" if values.dtype == np.float32 else f"{values.dtype}_t"


def _format_float(value: np.float32) -> str:
    if np.isfinite(value):
        return f"{value!s}f"  # numpy prints the shortest decimal that round-trips.
    return "NAN" if np.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def _format_array(name: str, values: Array) -> str:
    is_float = values.dtype == np.float32
    literals = list(map(_format_float, values) if is_float else map(str, values.tolist()))
    lines = "".join(
        f"    {','.join(literals[start : start + _VALUES_PER_LINE])},\n"
        for start in range(0, len(literals), _VALUES_PER_LINE)
    )
    return f"static const {get_c_type(values)} {name}[] = {{\n{lines}}};\n"
