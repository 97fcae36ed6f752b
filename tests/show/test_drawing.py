import shutil
import subprocess
import sys

import graphviz
import nbclient
import nbformat
import pytest

import minigrad as mg
from minigrad import Value, nn

from .reading import Seen

MAGIC = {
    "svg": b"<?xml",
    "png": b"\x89PNG\r\n",
    "PNG": b"\x89PNG",
    "pdf": b"%PDF",
    "dot": b"digraph",
}


def drawing():
    return mg.draw(Value(2.0, "a") * 3)


@pytest.mark.parametrize("suffix", MAGIC)
def test_save_writes_that_one_file(renderer, tmp_path, suffix):
    path = drawing().save(str(tmp_path / "new" / f"g.v1.{suffix}"))
    assert list((tmp_path / "new").iterdir()) == [path] and path.name == f"g.v1.{suffix}"
    assert path.read_bytes().startswith(MAGIC[suffix])


@pytest.mark.parametrize("name", ["g.jpg", "g", "svg"])
def test_an_unknown_suffix_is_refused_and_nothing_is_lost(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=".svg, .png, .pdf or .dot"):
        drawing().save(tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    "label",
    [
        '<b>{x}|"q":&',
        r"\N \G \\ \n \l end\ ".strip(),
        "&amp; &#60; &nbsp",
        "</td></tr></table>>]; x [",
        "<script>alert('x')</script>",
        "]",
        "two\nlines",
        "权重",
        "a -- b --> c",
    ],
)
def test_labels_are_shown_as_typed(renderer, label):
    loss = Value(2.0, label).exp()
    seen = Seen(mg.draw(loss))
    assert seen.nodes[0].texts[: label.count("\n") + 1] == label.split("\n")
    assert len(seen.nodes) == 2
    assert f"d{' '.join(label.split())}"[:20] in Seen(mg.draw_steps(loss)[-1]).text


@pytest.mark.parametrize("label", [" ", "\n", "a\n\nb", "nul\0\x1b\ud800", "x" * 50_000])
def test_labels_that_cannot_be_shown_as_typed_still_render(renderer, label):
    assert len(Seen(mg.draw_steps(Value(2.0, label).exp())[-1]).lines) == 1


def test_the_graph_can_be_restyled(renderer):
    picture = drawing()
    assert isinstance(picture.graph, graphviz.Digraph)
    picture.graph.node("extra", "a remark")
    assert "a remark" in picture.source and "a remark" in Seen(picture).texts


def test_graphviz_has_no_complaints(renderer, capfd):
    model = nn.MLP([2, 3, 1], seed=0)
    loss = nn.mse(model([[1, 2]]), [1])
    for picture in mg.draw(loss), mg.draw(model, [1, 2], loss=loss), *mg.draw_steps(loss):
        picture.render("svg")
        if shutil.which("dot"):
            subprocess.run(["dot", "-Tsvg"], input=picture.render("dot"), stdout=subprocess.PIPE)
    assert capfd.readouterr().err == ""


def test_with_no_renderer_dot_files_are_still_written(tmp_path):
    code = (
        "import sys, minigrad as mg; sys.modules['pygraphviz'] = None\n"
        "picture = mg.draw(mg.Value(1.0)); picture.save('g.dot'); picture.save('g.svg')"
    )
    run = f"import os; os.environ['PATH'] = ''; os.chdir({str(tmp_path)!r})\n{code}"
    result = subprocess.run([sys.executable, "-c", run], capture_output=True, text=True)
    assert "RuntimeError: rendering needs Graphviz" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["g.dot"]


def test_a_notebook_shows_a_drawing_a_derivation_and_a_comparison():
    cells = [
        "import minigrad as mg\nx = mg.Value(3.0, 'x')\nloss = (x * x).named('L')\nmg.draw(loss)",
        "mg.derive(loss)",
        "mg.compare(loss, {'dx': 6.0})",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, timeout=120)
    (picture,), (derivation,), (comparison,) = (cell.outputs for cell in notebook.cells)
    assert picture.data["image/svg+xml"].startswith("<svg")
    assert r"dx &= 2 \cdot x" in derivation.data["text/latex"]
    assert "<table" in comparison.data["text/html"]
