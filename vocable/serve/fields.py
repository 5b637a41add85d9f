"""What each route takes. A recording is always an uploaded file, so that no field can name a path or a URL."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from vocable.errors import unknown
from vocable.serve.errors import Refusal
from vocable.serve.limits import Limits
from vocable.serve.served import DEFAULT_VOICE
from vocable.serve.uploads import Upload


def _within_limit(text: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, Limits)
    if len(text) > info.context.characters:
        raise ValueError(f"it has {len(text):,} characters, and the most is {info.context.characters:,}")
    return text


def _uploaded(value: Any) -> Upload:
    if not isinstance(value, Upload):
        raise ValueError("upload the recording itself, as a file in a multipart form")
    return value


def _voice(value: Any) -> str | Upload:
    value = value.get("id") if isinstance(value, dict) else value  # OpenAI's way to name a custom voice
    if not isinstance(value, str | Upload):
        raise ValueError("give a voice's name, or upload a recording")
    return value


def _from_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError("write it as JSON") from None


# With a constraint, pydantic also refuses strings that are not valid Unicode.
Text = Annotated[str, Field(min_length=0), AfterValidator(_within_limit)]
File = Annotated[Upload, BeforeValidator(_uploaded)]
Format = Literal["mp3", "opus", "flac", "wav", "pcm"]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: Text | None = None  # Clients insist on sending one, and a server has only one to choose.


class Voiced(Fields):
    voice: Annotated[str | Upload, BeforeValidator(_voice)] = DEFAULT_VOICE
    voice_text: Text | None = None
    seed: Seed = 0
    temperature: float | None = None
    stream: bool = False


class SpeechFields(Voiced):
    model_config = ConfigDict(extra="ignore")  # OpenAI's clients may know newer fields than we do.

    input: Text
    instructions: Text | None = None
    language: Text | None = None
    response_format: Format = "mp3"
    speed: float = Field(1, ge=0.25, le=4)
    stream_format: Literal["audio", "sse"] | None = None


class TranscriptionFields(Fields):
    model_config = ConfigDict(extra="ignore")

    file: File
    language: Text | None = None
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = ["segment"]
    stream: bool = False


class AnswerFields(Voiced):
    file: File
    system: Text | None = None
    history: Annotated[list[tuple[Text, Text]], Field(max_length=64), BeforeValidator(_from_json)] = []
    context: Text | None = None
    max_tokens: int | None = None
    response_format: Format = "wav"


class ContinuationFields(Fields):
    file: File
    seconds: float | None = None
    words: int | None = None
    with_prompt: bool = False
    seed: Seed = 0
    temperature: float | None = None
    text_temperature: float | None = None
    response_format: Format = "wav"


class WordsFields(Fields):
    file: File
    text: Text | None = None


class EditFields(WordsFields):
    to: Text | None = None
    old: Text | None = None
    new: Text = ""
    at: float | None = None
    donor: File | None = None
    words: Text | None = None
    resynthesize: bool = False
    seed: Seed = 0
    response_format: Literal["mp3", "opus", "flac", "wav"] = "wav"


def parse[F: Fields](kind: type[F], given: Mapping[str, Any], limits: Limits) -> F:
    """A null counts as left out. The first mistake is refused, with the name of its field."""
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None}, context=limits)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])[:80] if first["loc"] else None
        if first["type"] == "extra_forbidden":
            raise Refusal(str(unknown("field", name, kind.model_fields)), name) from None
        if first["type"] == "missing" and len(first["loc"]) == 1:
            raise Refusal(f"The field '{name}' is missing.", name) from None
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise Refusal(f"Cannot use '{name}': {reason}.", name) from None
