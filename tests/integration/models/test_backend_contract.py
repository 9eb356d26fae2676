"""What every backend must do, whatever the model.

`make test-hardware MODEL=... [MANIFEST=...] [REFERENCE=...] [INPUTS=...]` runs this on a real card,
with that model in the place of the cases below. REFERENCE is the ONNX model that it was compiled
from, and INPUTS holds samples, as for `npuserve verify --inputs`.
"""

import contextlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from npuserve.cli.commands.verify.reference import source_in
from npuserve.cli.local.samples import read_inputs
from npuserve.cli.manifests import load_models as read_manifests
from npuserve.render.pods.serving_config import serving_config
from npuserve.render.variants import preferred_variant
from npuserve_runtime import BadRequest
from npuserve_runtime.backends.base import InferenceError
from npuserve_runtime.backends.openvino import import_openvino
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.models.lengths import at_compiled_length
from tests.support import hexagon, tiny_models, vendor_models
from tests.support.cli import npuserve
from tests.support.loading import Loader, old_python, write_handler

OWN_MODEL = os.environ.get("CONTRACT_MODEL")
# Cards compute in 16 bits or fewer.
CARD_TOLERANCE = float(os.environ.get("CONTRACT_TOLERANCE") or 1e-2)

BUCKETS = {"batching": {"buckets": [1, 2, 4]}}
SHAPES = {"batching": {"buckets": [1, 4], "lengths": {"buckets": [8, 16]}}}
SAMPLES = "samples.npy"
TENSORS = {
    "inputs": [{"name": "x", "datatype": "FP32", "dims": [4]}],
    "outputs": [{"name": "y", "datatype": "FP32", "dims": [4]}],
}
HANDLER = """
class Affine(Handler):
    kept = np.empty((4, 4), np.float32)

    def predict(self, inputs):
        x = inputs["x"]
        x *= 2
        return np.add(x, 1, out=self.kept[: len(x)])
"""


def onnx(folder):
    tiny_models.affine(folder / "model.onnx")


def openvino_ir(folder):
    openvino = import_openvino()
    source = tiny_models.affine(folder / ".source/model.onnx")
    openvino.save_model(openvino.Core().read_model(source), folder / "model.xml")


def openvino_blob(folder):
    source = tiny_models.affine(folder / ".source/model.onnx", batch=4)
    compiled = (
        import_openvino().Core().compile_model(source, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    )
    (folder / "net.blob").write_bytes(compiled.export_model().getvalue())


def compiled(file, buckets=(4,)):
    return lambda folder: vendor_models.affine(folder / file, buckets)


def text(folder):
    return hexagon.embeddings(folder / "model.onnx")


def hexagon_binaries(folder):
    source = text(folder)
    npuserve("compile", source, "--target=qnn", "--buckets=1,4", "--lengths=8,16", "-o", folder)


def hexagon_in_8_bits(folder):
    source = hexagon.quantised_affine(folder / ".source/model.onnx")
    np.save(folder / SAMPLES, np.random.default_rng(0).random((5, 4), np.float32))
    npuserve("compile", source, "--target=qnn", "--buckets=2", "-o", folder)


def backend(name, **parameters):
    return {"runtime": {"backend": name, "parameters": parameters}}


# By name: what writes the model, the resource's fields, and the generation of the SDK's double.
CASES = {
    "onnx": (onnx, backend("onnx", instances="2"), None),
    "simulated": (onnx, backend("simulated") | BUCKETS, None),
    "openvino-onnx": (onnx, backend("openvino") | BUCKETS, None),
    "openvino-lengths": (text, backend("openvino") | SHAPES, None),
    "openvino-ir": (openvino_ir, {}, None),
    "openvino-blob": (openvino_blob, {}, None),
    "python": (
        lambda folder: write_handler(folder, HANDLER),
        {"runtime": {"handler": "handler:Affine"}} | TENSORS | BUCKETS,
        None,
    ),
    "qnn": (hexagon_binaries, {"runtime": hexagon.emulated(instances="2")}, None),
    "qnn-int8": (hexagon_in_8_bits, {"runtime": hexagon.emulated()}, None),
    "qnn-at-load": (onnx, {"runtime": hexagon.emulated()} | BUCKETS, None),
    "rbln": (compiled("net.rbln", (1, 2, 4)), BUCKETS, "new"),
    "rbln-old": (compiled("net.rbln", (1, 2, 4)), TENSORS | BUCKETS, "old"),
    "qaic": (compiled("programqpc.bin"), backend("qaic", num_activations="2"), "new"),
    "qaic-old": (compiled("programqpc.bin"), {}, "old"),
    "poprt": (compiled("executable.popef"), {}, "new"),
    "poprt-old": (compiled("executable.popef"), {}, "old"),
}
PLACES = [
    *((name, "thread") for name in CASES),
    *((name, "worker") for name in ("onnx", "simulated", "openvino-ir", "qnn")),
    *((name, "python3.8") for name in ("python", "rbln", "qaic", "poprt-old")),
]


@dataclass
class Subject:
    load: Loader
    path: Path
    config: ServingConfig
    reference: Path | None
    inputs: Path | None
    tolerance: float

    def open(self):
        self.model = self.load.all(self.path, self.config)[-1]
        policy = self.model.policy
        self.sizes = policy.buckets or sorted({1, min(3, policy.max_batch_size or 1)})
        lengths = policy.lengths.buckets if policy.lengths else [0]
        self.shapes = list(itertools.product(self.sizes, lengths))
        self.samples = self.inputs and read_inputs(self.inputs, self.model.signature)

    def batch(self, rows, seed=0, length=0):
        """Where the model is compiled for lengths, the default is the shortest."""
        if not self.model.signature.batched:
            return self._row(seed, 0, 0)
        length = length or self.shapes[0][1]
        each = [self._row(seed, index, length) for index in range(rows)]
        each = [at_compiled_length(row, self.model.policy.lengths, length) for row in each]
        return {name: np.stack([row[name] for row in each]) for name in each[0]}

    def _row(self, seed, index, length):
        """Without samples, integers are 0 or 1, which suits token ids and masks."""
        if self.samples:
            sample = self.samples[(seed + index) % len(self.samples)]
            first = (0, ...) if self.model.signature.batched else ...
            return {name: array[first].copy() for name, array in sample.items()}
        random = np.random.default_rng([seed, index])
        row = {}
        for tensor in self.model.signature.inputs:
            values = (
                random.random([length or 4 if size == -1 else size for size in tensor.dims]) * 2
            )
            if tensor.datatype == "BYTES":
                values = np.asarray(values).astype("S4")
            row[tensor.name] = np.asarray(values).astype(tensor.dtype)
        return row

    def assert_same(self, actual, expected):
        assert len(actual) == len(expected)
        for (name, got), reference in zip(actual.items(), expected.values(), strict=True):
            if got.dtype.hasobject:
                np.testing.assert_array_equal(got, reference, err_msg=name)
            else:
                got, reference = got.astype(float), reference.astype(float)
                np.testing.assert_allclose(
                    got, reference, self.tolerance, self.tolerance, err_msg=name
                )

    def run(self, batch):
        return self.model.instances[0].run(batch)


def own_subject(load):
    spec = {}
    if manifest := os.environ.get("CONTRACT_MANIFEST"):
        spec = serving_config(preferred_variant(read_manifests(Path(manifest))[0], {}))
    given = (os.environ.get(name) for name in ("CONTRACT_REFERENCE", "CONTRACT_INPUTS"))
    reference, inputs = (Path(path) if path else None for path in given)
    config = ServingConfig.from_dict(spec)
    return Subject(load, Path(OWN_MODEL), config, reference, inputs, CARD_TOLERANCE)


def built_subject(load, folder, name, place):
    build, spec, generation = CASES[name]
    build(folder)
    if generation:
        load.use_doubles(folder / ".log", generation=generation)
    runtime = dict(spec.get("runtime", {}))
    if place == "worker":
        runtime["parameters"] = runtime.get("parameters", {}) | {"worker": "true"}
    if place == "python3.8":
        runtime["python"] = old_python()
    reference = tiny_models.affine(folder / ".reference/model.onnx")
    if build in (text, hexagon_binaries):
        reference = folder
    inputs = folder / SAMPLES if (folder / SAMPLES).exists() else None
    tolerance = CARD_TOLERANCE if name.startswith("qnn") else 1e-6
    config = ServingConfig.from_dict(spec | {"runtime": runtime})
    return Subject(load, folder, config, reference, inputs, tolerance)


@pytest.fixture(scope="module", params=[("own", "model")] if OWN_MODEL else PLACES, ids="-".join)
def subject(request, tmp_path_factory):
    with contextlib.closing(Loader()) as load:
        folder = tmp_path_factory.mktemp("contract")
        subject = own_subject(load) if OWN_MODEL else built_subject(load, folder, *request.param)
        subject.open()
        yield subject


def copy_of(arrays):
    return {name: array.copy() for name, array in arrays.items()}


def test_a_backend_names_only_cards_that_the_pod_holds(subject):
    for instance in subject.model.instances:
        assert set(instance.backend.cards().numbers) <= set(
            range(subject.config.hardware.count or 1)
        )


def test_every_bucket_gives_what_the_signature_promises(subject):
    signature = subject.model.signature
    for rows, length in subject.shapes:
        outputs = subject.run(subject.batch(rows, length=length))
        assert list(outputs) == [tensor.name for tensor in signature.outputs]
        for tensor in signature.outputs:
            array = outputs[tensor.name]
            shape = (rows, *tensor.dims) if signature.batched else tensor.dims
            assert array.dtype == tensor.dtype
            assert all(dim in (-1, size) for size, dim in zip(array.shape, shape, strict=True))


if not OWN_MODEL or os.environ.get("CONTRACT_REFERENCE"):

    def test_the_answers_are_those_of_the_onnx_source(subject):
        source = subject.load(source_in(subject.reference))
        names = [tensor.name for tensor in source.signature.inputs]
        for rows, length in subject.shapes:
            batch = subject.batch(rows, length=length)
            # A compiler may rename tensors, and they then pair up by position.
            renamed = (
                batch if set(batch) == set(names) else dict(zip(names, batch.values(), strict=True))
            )
            expected = source.instances[0].run(copy_of(renamed))
            actual = subject.run(batch)
            if set(actual) <= set(expected):
                expected = {name: expected[name] for name in actual}
            subject.assert_same(actual, expected)


def test_a_row_does_not_depend_on_its_batch(subject):
    first = slice(0, 1) if subject.model.signature.batched else ...
    row = {name: array[first] for name, array in subject.batch(1).items()}
    answers = []
    for seed, rows in enumerate([*subject.sizes, subject.sizes[-1]], start=1):
        batch = subject.batch(rows, seed)
        for name in batch:
            batch[name][first] = row[name]
        answers.append({name: array[first] for name, array in subject.run(batch).items()})
    for answer in answers[1:]:
        subject.assert_same(answer, answers[0])


def test_outputs_outlive_the_next_batch(subject):
    outputs = subject.run(subject.batch(subject.sizes[-1]))
    expected = copy_of(outputs)
    subject.run(subject.batch(subject.sizes[-1], seed=1))
    subject.assert_same(outputs, expected)


def test_read_only_and_strided_inputs_work_and_stay_as_they_were(subject):
    batch = subject.batch(subject.sizes[-1])
    expected = subject.run(copy_of(batch))
    for awkward in (copy_of(batch), {n: np.stack([a, a], -1)[..., 0] for n, a in batch.items()}):
        for array in awkward.values():
            array.flags.writeable = False
        subject.assert_same(subject.run(awkward), expected)
        subject.assert_same(awkward, batch)


def test_all_instances_work_at_once_and_agree(subject):
    rows, instances = subject.sizes[-1], subject.model.instances
    expected = [subject.run(subject.batch(rows, seed)) for seed in range(len(instances))]

    def keep_busy(seed):
        for _ in range(20):
            subject.assert_same(instances[seed].run(subject.batch(rows, seed)), expected[seed])

    with ThreadPoolExecutor(len(instances)) as pool:
        list(pool.map(keep_busy, range(len(instances))))


def test_a_failed_batch_leaves_the_backend_working(subject):
    batch = subject.batch(subject.sizes[0])
    expected = subject.run(copy_of(batch))
    with pytest.raises((InferenceError, BadRequest)):
        subject.run({f"not {name}": array for name, array in batch.items()})
    subject.assert_same(subject.run(batch), expected)


def test_closing_frees_the_device_for_the_next_load(subject):
    expected = subject.run(subject.batch(subject.sizes[0]))
    subject.model.close()
    subject.open()
    subject.assert_same(subject.run(subject.batch(subject.sizes[0])), expected)
