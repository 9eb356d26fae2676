"""A handler around the affine model, whose raw requests are one number each."""

import numpy as np

from npuserve_runtime import BadRequest, Handler, Response, route


class Numbers(Handler):
    def preprocess(self, request):
        if not request.text().isdigit():
            raise BadRequest("send a number")
        return np.full((1, 4), float(request.text()), np.float32)

    def postprocess(self, outputs, request):
        return {"answer": float(outputs["y"][0, 0])}

    @route("/refusal")
    def refuse(self, request):
        return Response("sold out", status=503)

    @route("/numbers/{number}", methods=["GET", "POST"])
    def by_path(self, request):
        outputs = self.infer([[float(request.path_params["number"])] * 4] * 4)
        return Response(self.postprocess(outputs, request), status=201)
