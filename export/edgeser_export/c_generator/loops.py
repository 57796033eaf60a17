"""Operations that are plain loop nests: elementwise arithmetic, reductions and copies."""

from collections.abc import Callable, Sequence
from textwrap import indent

import numpy as np

from edgeser_export.c_generator.program import (
    Array,
    Operation,
    Program,
    Shape,
    View,
    create_view,
)

# A loop's variable, its length, and the stride of each view.
_Loop = tuple[str, int, list[int]]


def _create_loops(views: Sequence[View], axes: range, prefix: str) -> list[_Loop]:
    """Return loops over `axes`, with adjacent axes merged where every view allows it."""
    view_strides = [view.strides for view in views]
    loops: list[_Loop] = []
    for axis in axes:
        length, strides = views[0].shape[axis], [strides[axis] for strides in view_strides]
        if length == 1:
            continue
        if loops and loops[-1][2] == [stride * length for stride in strides]:
            length *= loops.pop()[1]
        loops.append((f"{prefix}{len(loops)}", length, strides))
    return loops


def _format_elements(views: Sequence[View], loops: list[_Loop]) -> list[str]:
    return [
        view.format_element(*((variable, strides[index]) for variable, _, strides in loops))
        for index, view in enumerate(views)
    ]


def _format_loops(loops: list[_Loop], body: str) -> str:
    for variable, length, _ in reversed(loops):
        header = f"for (int {variable} = 0; {variable} < {length}; {variable}++)"
        body = f"{header}\n{indent(body, '    ')}"
    return body


def create_assignment(output: View, expression: str, *inputs: View) -> Operation:
    """Set `output` to `expression`, in which {0}, {1}, ... are the broadcast `inputs`.

    The elements are computed in row-major order.
    """

    def format_code(*views: View) -> str:
        loops = _create_loops(views, range(len(output.shape)), "i")
        target, *operands = _format_elements(views, loops)
        return _format_loops(loops, f"{target} = {expression.format(*operands)};\n")

    views = [view.broadcast(output.shape) for view in inputs]
    return Operation([output], views, format_code, is_copy=expression == "{0}")


def add_elementwise(program: Program, expression: str, *inputs: View | Array) -> View:
    output = create_view(np.broadcast_shapes(*(value.shape for value in inputs)))
    if output.buffer.size:
        views = map(program.get_view, inputs)
        program.operations.append(create_assignment(output, expression, *views))
    return output


def add_copy(program: Program, view: View) -> View:
    """Return a contiguous copy of the strided `view`."""
    return add_elementwise(program, "{0}", view)


def add_reduction(
    program: Program, inputs: Sequence[View], axis_count: int, update: str, initial: str = "0.0f"
) -> View:
    """Reduce the last `axis_count` axes of the broadcast `inputs`.

    `update` is the next value of the accumulator `total`, in terms of the operands {0}, {1}, ...
    """
    shape = np.broadcast_shapes(*(view.shape for view in inputs))
    output_rank = len(shape) - axis_count
    output = create_view(shape[:output_rank])

    def format_code(target: View, *sources: View) -> str:
        views = [target[(..., *[None] * axis_count)].broadcast(sources[0].shape), *sources]
        outer = _create_loops(views, range(output_rank), "i")
        inner = _create_loops(views, range(output_rank, len(shape)), "k")
        result, *operands = _format_elements(views, outer + inner)
        accumulation = _format_loops(inner, f"total = {update.format(*operands)};\n")
        body = f"float total = {initial};\n{accumulation}{result} = total;\n"
        return _format_loops(outer, f"{{\n{indent(body, '    ')}}}\n")

    views = [view.broadcast(shape) for view in inputs]
    program.operations.append(Operation([output], views, format_code, output_rank > 0))
    return output


def add_maximum(program: Program, view: View, axis_count: int) -> View:
    return add_reduction(program, [view], axis_count, "{0} > total ? {0} : total", "-INFINITY")


def add_concatenation(program: Program, inputs: Sequence[View | Array], axis: int) -> View:
    ends = np.cumsum([value.shape[axis] for value in inputs])
    shape = list(inputs[0].shape)
    shape[axis] = int(ends[-1])
    output = create_view(tuple(shape))
    for value, indices in zip(inputs, np.split(output.indices, ends[:-1], axis), strict=True):
        if indices.size:
            target = View(output.buffer, indices)
            program.operations.append(create_assignment(target, "{0}", program.get_view(value)))
    return output


def add_rearrangement(program: Program, view: View, function: Callable[[Array], Array]) -> View:
    """Apply a numpy `function` that only moves elements. It copies them only if it must."""
    result = view.rearrange(function)
    if result.is_strided:
        return result
    if create_view(view.shape).rearrange(function).is_strided:
        return add_copy(program, view).rearrange(function)
    table = program.add_constant((result.indices - view.offset).astype(np.int32))
    output = create_view(result.shape)

    def format_code(target: View, source: View) -> str:
        element = source.format_element((f"{table}[i]", 1))
        return _format_loops(
            [("i", output.buffer.size, [])], f"{target.format_element(('i', 1))} = {element};\n"
        )

    program.operations.append(Operation([output], [view], format_code, is_row_wise=False))
    return output


def add_reshape(program: Program, view: View, shape: Shape) -> View:
    return add_rearrangement(program, view, lambda indices: indices.reshape(shape))


def add_contiguous_rows(program: Program, view: View) -> View:
    """Return `view` as a matrix [rows, last axis] with a stride of 1 inside each row."""
    rows = add_reshape(program, view, (-1, view.shape[-1]))
    return rows if rows.shape[1] == 1 or rows.strides[1] == 1 else add_copy(program, rows)
