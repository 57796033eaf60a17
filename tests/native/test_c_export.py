"""`edgeser export --format c`."""

import numpy as np
import onnx
import pytest

from edgeser import ModelError
from edgeser.cli import main
from edgeser_export import c_source
from edgeser_export.c_scratch import share_scratch


def test_the_command_writes_c_that_needs_only_maths(hosts, tiny, tmp_path):
    source, compiled = tmp_path / "my model.c", tmp_path / "model.o"
    assert main(["export", str(tiny), "--format", "c", "-o", str(source)]) == 0
    hosts.run(["cc", "-std=c99", "-Wall", "-Werror", "-c", source, "-o", compiled])
    needed, offered = (
        set(hosts.run(["nm", "-g", "--format=just-symbols", which, compiled]).split())
        for which in ("--undefined-only", "--defined-only")
    )
    assert needed <= {"expf", "tanhf", "fabsf", "fmaxf", "memcpy"}
    assert offered == {"edgeser_step", "edgeser_labels"}


def test_it_agrees_with_python_under_the_sanitizers(hosts, tiny, speech):
    build = hosts.exported_build(tiny, flags=hosts.SANITIZERS)
    results = hosts.answers([build / "edgeser-listen"], speech)
    assert hosts.largest_difference(results, tiny, speech) < 1e-4
    with pytest.raises(RuntimeError, match="compiled in"):
        hosts.run([build / "edgeser-listen", tiny])


def test_text_in_a_model_never_becomes_code(hosts, make_model, tmp_path):
    text = "*/ marker /*"
    model = onnx.load(make_model(("bands", f'"{text}"'), recipe=text))
    model.doc_string = model.graph.name = model.graph.doc_string = text
    for number, node in enumerate(model.graph.node):
        node.name = node.doc_string = f"{text} {number}"
    onnx.save(model, tmp_path / "named.onnx")
    c_source.export_c(tmp_path / "named.onnx", tmp_path / "model.c")
    assert "marker" not in (tmp_path / "model.c").read_text()


def test_c_that_disagrees_is_not_written(hosts, tiny, tmp_path, monkeypatch):
    def overlap_everything(body):
        body, fields = share_scratch(body)
        return body.replace("of_float + ", "of_float + 0 * "), fields

    monkeypatch.setattr(c_source, "share_scratch", overlap_everything)
    (tmp_path / "model.c").write_text("earlier")
    with pytest.raises(ModelError, match="differs"):
        c_source.export_c(tiny, tmp_path / "model.c")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_graph_that_the_generator_refuses_gets_one_line(hosts, make_model, tmp_path):
    size_from_values = "flags = NonZero(state) count = Size(flags) floor = Cast<to = 1>(count)"
    model = make_model((", float floor = {0.2}>\n{", f">\n{{ {size_from_values}"))
    with pytest.raises(ModelError, match=r"^[^\n]*cannot turn it into C[^\n]*$"):
        c_source.export_c(model, tmp_path / "model.c")


def test_a_wrong_name_or_no_compiler_gets_one_line(tiny, tmp_path, monkeypatch):
    with pytest.raises(ModelError, match="name for a C file"):
        c_source.export_c(tiny, tmp_path / "model.h")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ModelError, match="install gcc"):
        c_source.export_c(tiny, tmp_path / "model.c")


def test_a_chain_needs_room_for_only_its_largest_neighbours():
    sizes = np.random.default_rng(0).permutation([900, 1000, *[10] * 30])
    body = "".join(f"    float tmp{step}_t[{size}];\n" for step, size in enumerate(sizes))
    body += "".join(f"    node(tmp{step - 1}_t, tmp{step}_t);\n" for step in range(1, len(sizes)))
    assert share_scratch(body)[1] == f"    float of_float[{max(sizes[1:] + sizes[:-1])}];\n"
