"""Matrix products and LSTMs. A constant matrix is stored as int8, sparse or float."""

import numpy as np

from edgeser_export.c_generator.loops import (
    add_contiguous_rows,
    add_elementwise,
    add_reduction,
    add_reshape,
)
from edgeser_export.c_generator.program import (
    Array,
    Operation,
    Program,
    UnsupportedGraphError,
    View,
    create_view,
    get_c_type,
)

BLOCK_WIDTH = 8  # As in kernels/vectors.c.
_MAX_SPARSE_DENSITY = 0.6
_MAX_CODE_ERROR = 1e-4  # In quantisation steps; float32 rounding causes up to about 2e-5.


def _recover_int8_codes(matrix: Array) -> tuple[Array, Array] | None:
    """Return int8 codes and a scale for each column, if they reproduce `matrix`."""
    scales = (np.maximum(np.abs(matrix).max(0), 1e-12) / 127).astype(np.float32)
    codes = np.rint(matrix / scales)
    if np.abs(matrix / scales - codes).max() <= _MAX_CODE_ERROR:
        return codes.astype(np.int8), scales
    return None


def _pack_blocks(matrix: Array) -> Array:
    """Convert [depth, width] to [blocks, depth, BLOCK_WIDTH], which the kernel reads in order."""
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % BLOCK_WIDTH)))
    return padded.reshape(len(matrix), -1, BLOCK_WIDTH).transpose(1, 0, 2)


def _add_dense_product(program: Program, rows: View, matrix: Array, bias: View | None) -> View:
    depth, width = matrix.shape
    quantized = _recover_int8_codes(matrix)
    weights = quantized[0] if quantized else matrix
    weight_type = get_c_type(weights)
    program.add_kernel("vectors")
    program.add_kernel("dense", weight_type=weight_type)
    packed = program.add_constant(_pack_blocks(weights))
    scales = program.add_constant(quantized[1]) if quantized else "NULL"
    output = create_view((rows.shape[0], width))

    def format_code(target: View, source: View, offsets: View | None = None) -> str:
        return (
            f"multiply_{weight_type}({target.format_pointer()}, "
            f"{source.format_pointer()}, {packed}, {scales}, "
            f"{offsets.format_pointer() if offsets else 'NULL'}, "
            f"{source.shape[0]}, {source.strides[0]}, {depth}, {width});\n"
        )

    inputs = [rows, bias] if bias else [rows]
    # The kernel converts each weight once for several rows, so it is not run row by row.
    program.operations.append(Operation([output], inputs, format_code, is_row_wise=False))
    return output


def _add_sparse_product(program: Program, rows: View, matrix: Array) -> View:
    column_indices, row_indices = np.nonzero(matrix.T)
    indices = row_indices.astype(np.min_scalar_type(len(matrix)))
    counts = np.count_nonzero(matrix, axis=0).astype(indices.dtype)
    index_type = get_c_type(indices)
    program.add_kernel("sparse", index_type=index_type)
    values = matrix[row_indices, column_indices]
    constants = ", ".join(map(program.add_constant, (values, indices, counts)))
    output = create_view((rows.shape[0], matrix.shape[1]))

    def format_code(target: View, source: View) -> str:
        return (
            f"multiply_sparse_{index_type}({target.format_pointer()}, {source.format_pointer()}, "
            f"{constants}, {source.shape[0]}, {source.strides[0]}, {matrix.shape[1]});\n"
        )

    program.operations.append(Operation([output], [rows], format_code))
    return output


def _add_loop_product(program: Program, left: View, right: View) -> View:
    if min(len(left.shape), len(right.shape)) < 2:
        raise UnsupportedGraphError("MatMul of a vector")
    transposed = right.rearrange(lambda indices: indices.swapaxes(-1, -2))
    factors = [left[..., None, :], transposed[..., None, :, :]]
    return add_reduction(program, factors, 1, "total + {0} * {1}")


def add_matrix_product(
    program: Program, left: View | Array, right: View | Array, bias: View | Array | None = None
) -> View:
    """Return `left @ right + bias`."""
    left = program.get_view(left)
    if isinstance(right, View) or right.ndim != 2 or right.shape[1] < BLOCK_WIDTH:
        product = _add_loop_product(program, left, program.get_view(right))
    else:
        rows, width = add_contiguous_rows(program, left), right.shape[1]
        is_sparse = 0 < np.count_nonzero(right) < _MAX_SPARSE_DENSITY * right.size
        if is_sparse and not _recover_int8_codes(right):
            product = _add_sparse_product(program, rows, right)
        elif bias is not None and bias.shape == (width,):
            bias_row = add_contiguous_rows(program, program.get_view(bias))
            product, bias = _add_dense_product(program, rows, right, bias_row), None
        else:
            product = _add_dense_product(program, rows, right, None)
        product = add_reshape(program, product, (*left.shape[:-1], width))
    return product if bias is None else add_elementwise(program, "{0} + {1}", product, bias)


def add_lstm(
    program: Program, steps: View, weights: tuple[Array, Array, Array], hidden: View, cell: View
) -> tuple[View, View]:
    """Run an LSTM over `steps` [time, features]. Returns all hidden states and the last cell state.

    `weights` are the input matrix, the recurrent matrix and the bias, in ONNX's gate order.
    """
    input_matrix, recurrent_matrix, bias = weights
    hidden_size = len(recurrent_matrix)
    program.add_kernel("lstm")
    input_gates = add_matrix_product(program, steps, input_matrix, bias)
    outputs = create_view((steps.shape[0], hidden_size))

    def format_code(*views: View) -> str:
        return (
            f"update_lstm({', '.join(view.format_pointer() for view in views)}, {hidden_size});\n"
        )

    cell = add_contiguous_rows(program, cell)
    for step in range(steps.shape[0]):
        gates = add_matrix_product(program, hidden, recurrent_matrix, input_gates[step])
        hidden, next_cell = outputs[step : step + 1], create_view((1, hidden_size))
        program.operations.append(
            Operation([hidden, next_cell], [gates, cell], format_code, is_row_wise=False)
        )
        cell = next_cell
    return outputs, cell
