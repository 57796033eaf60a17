"""A compiler from the ONNX graphs of streaming models to C that computes one hop.

`lowering` converts the nodes to the operations of a `program`, with the help of `loops`,
`matrices` and `spectrum`. `schedule` orders them, assigns their memory and formats the C.
"""
