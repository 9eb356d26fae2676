"""What the tests of real clients call: tensors, an upload, and routes of the handler's own."""

import time

from npuserve_runtime import Handler, Response, Tensor, route


class Doubler(Handler):
    inputs = (Tensor("x", "FP32", [-1]),)
    outputs = (Tensor("y", "FP32", [-1]),)

    def load(self):
        self.wait_at_the_gate()

    def wait_at_the_gate(self):
        while (self.directory / "closed").exists():
            time.sleep(0.01)

    def preprocess(self, request):
        return [request.image().getpixel((0, 0))]

    def predict(self, inputs):
        (self.directory / "predicting").touch()
        self.wait_at_the_gate()
        return inputs["x"] * 2

    def postprocess(self, outputs, request):
        return {"colour": outputs["y"][0]}


class HalfDoubler(Doubler):
    inputs = (Tensor("x", "FP16", [-1]),)
    outputs = (Tensor("y", "FP16", [-1]),)


class Notebook(Doubler):
    def load(self):
        self.notes = {}

    @route("/")
    def home(self, request):
        return Response("<h1>Notes</h1>", "text/html")

    @route("/notes/{name}", methods=["PUT"])
    def write(self, request):
        name = request.path_params["name"]
        self.notes[name] = request.text()
        return Response({"name": name}, status=201, headers={"Location": f"/notes/{name}"})

    @route("/notes/{name}")
    def read(self, request):
        note = self.notes.get(request.path_params["name"])
        return note or Response({"error": "no such note"}, status=404)

    @route("/notes/{name}", methods=["DELETE"])
    def delete(self, request):
        del self.notes[request.path_params["name"]]
        return Response(b"", status=204)

    @route("/double/{values:path}")
    def double(self, request):
        values = [float(each) for each in request.path_params["values"].split("/")]
        return {"doubled": self.infer([values])["y"][0], "id": request.id, **request.query}
