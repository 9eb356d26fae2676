"""What skl2onnx writes by default gives the answers of the estimator that it came from."""

import json
import tempfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from npuserve_runtime import BadRequest
from tests.support import tiny_models
from tests.support.sklearn_models import export, text_classifier

X = np.random.default_rng(1).random((30, 4), dtype=np.float32)
NUMBERS = np.array([7, -1, 30] * 10)
WORDS = np.array(["zebra", "émeu", "ant"] * 10)
TARGETS = np.c_[NUMBERS, np.arange(30) % 2]


def columns(model):
    return json.loads(model.triton_config.parameters["npuserve.columns"].string_value)


def assert_close(served, expected):
    np.testing.assert_allclose(served, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "x", "classes"),
    [
        (LogisticRegression(), X, NUMBERS),
        (LogisticRegression(), X, WORDS),
        (LogisticRegression(), X, NUMBERS % 2),
        # ONNX Runtime alone refuses this export, whose ZipMap is given doubles.
        (LogisticRegression(), X.astype(np.float64), WORDS),
        (RandomForestClassifier(3, random_state=1), X, WORDS),
        (GaussianNB(), X, NUMBERS),
    ],
)
def test_a_classifier_gives_its_probabilities_and_names_their_order(
    load, tmp_path, estimator, x, classes
):
    model = load(export(tmp_path / "model.onnx", estimator.fit(x, classes), x))
    outputs = model.instances[0].run({"X": x[:5]})
    assert_close(outputs["output_probability"], estimator.predict_proba(x[:5]))
    order = estimator.classes_.tolist()
    assert columns(model) == {"output_probability": order}
    _, scores = model.signature.outputs
    assert (scores.dims, scores.labels) == ((len(order),), tuple(map(str, order)))
    assert model.signature.batched


@pytest.mark.filterwarnings("ignore:Option zipmap is ignored")
def test_each_target_of_a_multi_output_classifier_is_an_output(load, tmp_path):
    estimator = MultiOutputClassifier(LogisticRegression()).fit(X, TARGETS)
    model = load(export(tmp_path / "model.onnx", estimator, X))
    outputs = model.instances[0].run({"X": X[:5]})
    assert outputs["label"].tolist() == estimator.predict(X[:5]).tolist()
    for index, expected in enumerate(estimator.predict_proba(X[:5])):
        assert_close(outputs[f"probabilities.{index}"], expected)
    assert columns(model) == {"probabilities.0": [-1, 7, 30], "probabilities.1": [0, 1]}
    assert model.signature.batched


def test_a_forest_with_several_targets_gives_a_table_for_each(load, tmp_path):
    estimator = RandomForestClassifier(3, random_state=1).fit(X, TARGETS % 2)
    model = load(export(tmp_path / "model.onnx", estimator, X))
    outputs = model.instances[0].run({"X": X[:5]})
    assert_close(outputs["output_probability"], estimator.predict_proba(X[:5]))
    assert not model.signature.batched


@pytest.mark.parametrize("estimator", [LinearRegression(), RandomForestRegressor(3)])
def test_a_regressor_with_several_targets_is_served_as_it_is(load, tmp_path, estimator):
    model = load(export(tmp_path / "model.onnx", estimator.fit(X, TARGETS), X))
    assert_close(model.instances[0].run({"X": X[:5]})["variable"], estimator.predict(X[:5]))
    assert "rewritten" not in model.notes


def test_a_dict_vectorizer_takes_a_column_for_each_key(load, tmp_path):
    records = [{"width": float(row[0]), "age": float(row[1])} for row in X]
    pipeline = make_pipeline(DictVectorizer(), LogisticRegression()).fit(records, WORDS)
    types = [("record", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model = load(export(tmp_path / "model.onnx", pipeline, initial_types=types))
    table = [[record[key] for key in columns(model)["record"]] for record in records[:3]]
    outputs = model.instances[0].run({"record": np.array(table, np.float32)})
    assert_close(outputs["output_probability"], pipeline.predict_proba(records[:3]))


@pytest.mark.parametrize("parameters", [{}, {"worker": "true"}])
def test_a_text_pipeline_lowers_any_letter(load, tmp_path, parameters):
    pipeline = text_classifier(tmp_path / "model.onnx")
    model = load(tmp_path, runtime={"parameters": parameters})
    texts = ["A GOOD Film", "Far too LONG, and dull", "", "SUPERBE"]
    outputs = model.instances[0].run({"X": np.array([t.encode() for t in texts], object)})
    assert_close(outputs["output_probability"], pipeline.predict_proba(texts))
    assert model.signature.batched


def test_a_vocabulary_of_rare_words_is_still_batched(load, tmp_path):
    texts = np.array(["aspirin", "ibuprofen", "warfarin"] * 10)
    pipeline = make_pipeline(CountVectorizer(lowercase=False), LinearRegression())
    model = load(export(tmp_path / "model.onnx", pipeline.fit(texts, NUMBERS), texts))
    assert (model.signature.batched, model.notes) == (True, {})


def test_columns_with_categories_are_batched_and_an_unknown_one_is_refused(load, tmp_path):
    table = np.array(list(zip(WORDS.tolist(), X[:, 0].tolist(), strict=True)), object)
    steps = make_column_transformer((OneHotEncoder(), [0]), (StandardScaler(), [1]))
    pipeline = make_pipeline(steps, LogisticRegression()).fit(table, NUMBERS)
    types = [("kind", StringTensorType([None, 1])), ("size", FloatTensorType([None, 1]))]
    model = load(export(tmp_path / "model.onnx", pipeline, initial_types=types))
    assert model.signature.batched
    inputs = {"kind": np.array([[b"zebra"]], object), "size": X[:1, :1]}
    outputs = model.instances[0].run(inputs)
    assert_close(outputs["output_probability"], pipeline.predict_proba(table[:1]))
    with pytest.raises(BadRequest, match="a category that the model was not trained on"):
        model.instances[0].run(inputs | {"kind": np.array([[b"yak"]], object)})


YEARS = np.array([1990, 2000, 2010] * 10)


@pytest.mark.parametrize(
    ("steps", "table"),
    [
        (OneHotEncoder(), YEARS[:, None]),
        (OneHotEncoder(), np.c_[WORDS, ["left", "right"] * 15]),
        (
            make_column_transformer(
                (StandardScaler(), [1]), (make_pipeline(SimpleImputer(), OneHotEncoder()), [2, 0])
            ),
            np.c_[YEARS, X[:, 0], 7 + np.arange(30) % 2].astype(np.float32),
        ),
    ],
)
def test_categories_in_the_columns_of_one_input_are_ready_and_batched(load, tmp_path, steps, table):
    pipeline = make_pipeline(steps, LogisticRegression()).fit(table, NUMBERS)
    model = load(export(tmp_path / "model.onnx", pipeline, table))
    model.warm_up()
    assert model.signature.batched
    assert "batching" not in model.notes
    sent = np.char.encode(table).astype(object) if table.dtype.kind == "U" else table
    outputs = model.instances[0].run({"X": sent[:4]})
    assert_close(outputs["output_probability"], pipeline.predict_proba(table[:4]))


def lowering(path, **attributes):
    node = helper.make_node(
        "StringNormalizer", ["x"], ["y"], case_change_action="LOWER", **attributes
    )
    x, y = (tiny_models.tensor(name, "BYTES", [None]) for name in "xy")
    return tiny_models.save(path, [node], [x], [y])


@pytest.mark.parametrize("attributes", [{}, {"locale": "lb_LU.UTF-8"}])
def test_a_missing_locale_is_replaced_by_one_with_the_same_rules(load, tmp_path, attributes):
    (instance,) = load(lowering(tmp_path / "model.onnx", **attributes)).instances
    y = instance.run({"x": np.array(["ÉTÉ ЖУК".encode()], object)})["y"]
    assert y[0].decode() == "été жук"


def test_a_missing_locale_with_rules_of_its_own_is_not_replaced(load, tmp_path):
    assert "crh_UA" in load.failure(lowering(tmp_path / "model.onnx", locale="crh_UA.UTF-8"))


def test_the_copy_takes_external_weights_along_and_is_removed(load, tmp_path, monkeypatch):
    estimator = GaussianNB().fit(X, WORDS)
    path = export(tmp_path / "m/model.onnx", estimator, X)
    proto = onnx.load(path)
    for tensor in proto.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
            )
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert (tmp_path / "m/weights").stat().st_size
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    outputs = load(path).instances[0].run({"X": X[:2]})
    assert_close(outputs["output_probability"], estimator.predict_proba(X[:2]))
    assert not list((tmp_path / "scratch").iterdir())


def test_declared_outputs_still_choose_among_the_models(load, tmp_path):
    path = export(tmp_path / "model.onnx", LogisticRegression().fit(X, NUMBERS), X)
    model = load(path, outputs=[{"name": "output_label", "datatype": "INT64", "dims": []}])
    assert list(model.instances[0].run({"X": X[:1]})) == ["output_label"]
    model = load(path, outputs=[{"name": "output_probability", "datatype": "FP32", "dims": [3]}])
    assert model.signature.outputs[0].labels == ("-1", "7", "30")


def test_an_output_that_cannot_be_carried_is_named(load, tmp_path):
    x, y = (tiny_models.tensor(name, "FP32", [None, 4]) for name in "xy")
    pieces = helper.make_tensor_sequence_value_info("pieces", TensorProto.FLOAT, None)
    split = helper.make_node("SplitToSequence", ["x"], ["pieces"])
    nodes = [split, helper.make_node("Neg", ["x"], ["y"])]
    model = load(tiny_models.save(tmp_path / "some.onnx", nodes, [x], [pieces, y]))
    assert [tensor.name for tensor in model.signature.outputs] == ["y"]
    assert "pieces (seq(tensor(float)))" in model.notes["outputs"]
    only = tiny_models.save(tmp_path / "only.onnx", [split], [x], [pieces])
    assert "'pieces' has the type seq(tensor(float))" in load.failure(only)
