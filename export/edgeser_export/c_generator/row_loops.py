"""Loop fusion around an FFT, so that its large tensors need memory for only one frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent

from edgeser_export.c_generator.program import Buffer, Operation, View


@dataclass
class Statement:
    """One operation, or operations that run in a loop over `row_count` rows."""

    operations: list[Operation]
    row_count: int = 0

    def format_code(self, row_buffers: set[Buffer]) -> str:
        """`row_buffers` are those that hold only the current row."""
        if not self.row_count:
            return "".join(operation.format_code(*operation.views) for operation in self.operations)
        body = "".join(self._format_row(operation, row_buffers) for operation in self.operations)
        return f"for (int row = 0; row < {self.row_count}; row++) {{\n{indent(body, '    ')}}}\n"

    def _format_row(self, operation: Operation, row_buffers: set[Buffer]) -> str:
        rows = _get_row_range(operation.outputs[0], self.row_count)

        def select_row(view: View) -> View:
            if view.buffer in row_buffers:
                return View(view.buffer, view.indices[:1] % (view.buffer.size // self.row_count))
            stride = view.strides[0]
            return replace(view, indices=view.indices[:1] - rows.start * stride, row_stride=stride)

        code = operation.format_code(*map(select_row, operation.views))
        if len(rows) == self.row_count:
            return code
        return f"if (row >= {rows.start} && row < {rows.stop}) {{\n{indent(code, '    ')}}}\n"


def _get_row_range(view: View, row_count: int) -> range:
    """Return the rows of its buffer that the first axis of `view` steps through, or no rows."""
    row_size, remainder = divmod(view.buffer.size, row_count)
    if remainder or not view.shape:
        return range(0)
    start = view.offset // row_size
    is_in_one_row = (view.indices[0] // row_size == start).all()
    has_row_stride = view.shape[0] == 1 or view.strides[0] == row_size
    return range(start, start + view.shape[0]) if is_in_one_row and has_row_stride else range(0)


def _can_share_loop(operations: Sequence[Operation], row_count: int) -> bool:
    """Return whether each iteration would use only its own row of what `operations` write."""
    written = {view.buffer for operation in operations for view in operation.outputs}
    for operation in operations:
        rows = _get_row_range(operation.outputs[0], row_count)
        views = (view for view in operation.views if view.buffer in written)
        is_aligned = all(_get_row_range(view, row_count) == rows for view in views)
        if not (operation.is_row_wise and rows and is_aligned):
            return False
    return True


def group_into_statements(operations: Sequence[Operation]) -> list[Statement]:
    """Extend a loop from each operation that `starts_row_loop` over as many others as possible."""
    statements: list[Statement] = []
    for operation in operations:
        previous = statements[-1] if statements else Statement([])
        if operation.starts_row_loop:
            loop = Statement([operation], operation.outputs[0].shape[0])
            while (
                statements
                and not statements[-1].row_count
                and _can_share_loop(statements[-1].operations + loop.operations, loop.row_count)
            ):
                loop.operations[:0] = statements.pop().operations
            statements.append(loop)
        elif previous.row_count and _can_share_loop(
            [*previous.operations, operation], previous.row_count
        ):
            previous.operations.append(operation)
        else:
            statements.append(Statement([operation]))
    return statements
