"""Random graphs, with nodes that must stay on the CPU put in at random places."""

import random

import onnx.parser
import pytest

from tests.frontends.onnx.graphs import differences, run_reference
from tests.frontends.onnx.random_graphs import random_graph
from tests.vulkan.onnxruntime_provider.support import open_session, report_of

pytestmark = [pytest.mark.device, pytest.mark.one_driver]
# It passes on a value of any type, and has an operator that we lack in a branch.
BARRIER = """"{name}" = If("{name}/truth") <
    then_branch = yes () => ("{name}/a") {{ "{name}/a" = Identity("{name}/early") }},
    else_branch = no () => ("{name}/b") {{
        "{name}/zero" = Constant<value = float {{0}}>()
        "{name}/unread" = ai.onnx.ml.Binarizer("{name}/zero")
        "{name}/b" = Identity("{name}/early")
    }}>"""


def add_barriers(model, positions):
    """After the first output of each of the nodes at these positions."""
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    for position in positions:
        outputs = model.graph.node[position].output
        name, outputs[0] = outputs[0], f"{outputs[0]}/early"
        model.graph.initializer.append(
            onnx.helper.make_tensor(f"{name}/truth", onnx.TensorProto.BOOL, [], [1])
        )
        model.graph.node.append(onnx.parser.parse_node(BARRIER.format(name=name)))


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=pytest.mark.slow if n > 2 else ()) for n in range(200)]
)
def test_a_cut_graph_matches_onnx_runtime(seed):
    model, feeds = random_graph(seed)
    expected = run_reference(model, feeds)
    add_barriers(model, random.Random(seed).sample(range(len(model.graph.node)), 2))
    session = open_session(model)
    report = report_of(session)
    assert sum(node.operator == "If" for node in report.cpu_nodes) == 2
    assert not list(differences(dict(zip(expected, session.run(None, feeds), strict=True)), expected, 1e-4))
