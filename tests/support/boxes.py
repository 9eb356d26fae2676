"""A detector, whose output counts boxes and not rows, under another framework."""

from tests.support.concurrency import at_once
from tests.support.generated_graphs import COUNTING, Graph
from tests.support.inference import answers, rows


def save_detector(path):
    graph = Graph()
    graph.save(path, COUNTING["boxes"](graph, "x"), y_shape=["num_boxes", 4])


def assert_no_caller_gets_anothers_boxes(server, name):
    def boxes_in(picture):
        return answers(server.post(f"/v2/models/{name}/infer", rows(*picture)).json())

    assert at_once(boxes_in, [(0, 0), (5, 7, 0)] * 16) == [[], [5, 7]] * 16
    assert server.get(f"/v2/models/{name}/config").json()["max_batch_size"] == 0
    assert "served unbatched, since the first dimension of 'y' is 'num_boxes'" in server.log
