"""The requests' bodies. They are text-embeddings-inference's and OpenAI's, with a few fields of our own."""

from typing import Literal

from pydantic import BaseModel, Field


class _Truncating(BaseModel):
    truncate: bool | None = Field(None, description="False refuses a text that is too long. By default it is cut.")
    truncation_direction: Literal["Right", "right"] = "Right"


class _Inputs(_Truncating):
    inputs: str | list[str] | list[list[str]] = Field(description="A text, a pair, or a list of either.")


class PredictRequest(_Inputs):
    task: str | None = Field(None, description="Needed where several tasks take such inputs.")
    raw_scores: bool = False


class PredictAllRequest(_Inputs):
    tasks: list[str] | None = Field(None, min_length=1, description="By default, all that take such inputs.")
    accuracy: float | None = Field(None, description="A class is null unless it is sure enough to be right so often.")


class RerankRequest(_Truncating):
    query: str
    texts: list[str]
    task: str | None = Field(None, description="Needed where several tasks score pairs.")
    label: str | None = Field(None, description="The class to rank by, where that is not plain.")
    raw_scores: bool = False
    return_text: bool = False


class EmbedRequest(_Truncating):
    inputs: str | list[str]
    task: str | None = Field(None, description="Needed where the model has several retrieval tasks.")
    normalize: bool = True
    prompt_name: str | None = None
    dimensions: int | None = Field(None, ge=1)


class OpenAIRequest(BaseModel):
    input: str | list[str]
    model: str | None = Field(None, description="It may name a retrieval task. Any other name is ignored.")
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)
