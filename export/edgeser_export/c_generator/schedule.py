"""Orders a program's operations, assigns their scratch memory, and formats the C."""

from collections import defaultdict
from collections.abc import Iterable
from textwrap import indent

import numpy as np

from edgeser.model import Model
from edgeser_export.c_generator.loops import add_copy, create_assignment
from edgeser_export.c_generator.lowering import lower_graph
from edgeser_export.c_generator.memory import Allocation, assign_offsets
from edgeser_export.c_generator.program import (
    Buffer,
    Operation,
    Program,
    StepFunction,
    View,
    create_view,
)
from edgeser_export.c_generator.row_loops import Statement, group_into_statements

_INCLUDES = "#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n#include <string.h>\n"
_UNUSED_ARGUMENTS = "(void)audio, (void)state, (void)memory;\n"


def _take_state_copies(program: Program, next_state: View) -> list[tuple[View, View]]:
    """Return the pairs of target and source that write the argument `next_state`.

    If the tensor is a concatenation that nothing else reads, its parts are copied directly.
    """
    target = create_view(next_state.shape, "next_state")
    writers = [
        operation
        for operation in program.operations
        if any(view.buffer is next_state.buffer for view in operation.views)
    ]
    is_whole_buffer = np.array_equal(next_state.indices, np.arange(next_state.buffer.size))
    is_concatenation = all(
        writer.is_copy and writer.outputs[0].buffer is next_state.buffer for writer in writers
    )
    if not (writers and is_whole_buffer and is_concatenation):
        return [(target, next_state)] if next_state.indices.size else []
    program.operations = [item for item in program.operations if item not in writers]
    return [(View(target.buffer, item.outputs[0].indices), item.inputs[0]) for item in writers]


def _must_precede(operations: Iterable[Operation], target: View, source: View) -> bool:
    """Return whether `operations` write `source`, or read the state that `target` may overwrite."""
    first, last = target.indices.min(), target.indices.max()
    return any(
        any(view.buffer is source.buffer for view in operation.outputs)
        or any(
            view.buffer.name == "state"
            and view.indices.min() <= last
            and first <= view.indices.max()
            for view in operation.inputs
        )
        for operation in operations
    )


def _create_statements(program: Program, outputs: dict[str, View]) -> list[Statement]:
    """Add the copies to the output arguments, so that `next_state` may be the same as `state`."""
    for name in ("probabilities", "speech"):
        target = create_view(outputs[name].shape, name)
        program.operations.append(create_assignment(target, "{0}", outputs[name]))
    copies = [
        (target, add_copy(program, source) if source.buffer.name == "state" else source)
        for target, source in _take_state_copies(program, outputs["next_state"])
    ]
    statements = group_into_statements(program.operations)
    # Each part of the state is written as early as possible, which frees its source.
    for target, source in copies:
        index = len(statements)
        while index and not _must_precede(statements[index - 1].operations, target, source):
            index -= 1
        statements.insert(index, Statement([create_assignment(target, "{0}", source)]))
    return statements


def _allocate_buffers(statements: list[Statement]) -> tuple[int, set[Buffer]]:
    """Set each `scratch_offset`. Returns the scratch length and the buffers that hold one row."""
    uses: dict[Buffer, list[tuple[int, Statement, int]]] = defaultdict(list)
    start = 0
    for statement in statements:
        for time, operation in enumerate(statement.operations, start):
            for view in operation.views:
                if not view.buffer.name:
                    uses[view.buffer].append((time, statement, start))
        start += len(statement.operations)

    allocations, row_buffers = {}, set()
    for buffer, buffer_uses in uses.items():
        first_time, first_statement, first_start = buffer_uses[0]
        last_time, last_statement, last_start = buffer_uses[-1]
        if first_statement is last_statement and first_statement.row_count:
            row_buffers.add(buffer)
            size = buffer.size // first_statement.row_count
            allocations[buffer] = Allocation(size, first_time, last_time)
        else:  # It is live in every iteration of a loop that uses it.
            end = last_start + len(last_statement.operations) - 1
            allocations[buffer] = Allocation(buffer.size, first_start, end)
    length = assign_offsets(allocations.values())
    for buffer, allocation in allocations.items():
        buffer.scratch_offset = allocation.offset
    return length, row_buffers


def generate_step_function(model: Model) -> StepFunction:
    """Compile `model` for one hop, or raise `UnsupportedGraphError`."""
    program, outputs = lower_graph(model)
    statements = _create_statements(program, outputs)
    scratch_length, row_buffers = _allocate_buffers(statements)
    body = "".join(statement.format_code(row_buffers) for statement in statements)
    prologue = f"float *const memory = scratch->float_buffer;\n{_UNUSED_ARGUMENTS}"
    return StepFunction(
        definitions=f"{_INCLUDES}\n{program.format_definitions()}\n",
        body=indent(prologue + body, "    "),
        scratch_fields=f"    float float_buffer[{max(1, scratch_length)}];\n",
        supports_in_place_state=True,
    )
