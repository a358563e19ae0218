"""A runtime for MLServer. Its batcher joins the requests and splits the response."""

from typing import Any

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from session import Session


class Model(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        parameters = self.settings.parameters
        self.session = Session(parameters.uri, parameters.extra["threads"])
        return True

    async def predict(self, payload: Any) -> Any:
        result = self.session.run([NumpyCodec.decode_input(value) for value in payload.inputs])
        output = NumpyCodec.encode_output(self.session.output, result)
        return InferenceResponse(model_name=self.name, outputs=[output])
