"""The bodies of requests and responses, with the limits that the OpenAPI document states."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from nextword.errors import unknown_name
from nextword.query_settings import Sampling, SuggestSettings

MAX_BODY_BYTES = 1 << 20
MAX_BATCH = 1024
MAX_CHARACTERS = 20_000
MAX_HISTORY = 20_000  # characters
MAX_BLOCKED = 100
MAX_PREFIX = 200
MAX_K = 100
MAX_PHRASES = 20
MAX_WORDS = 8
MAX_SAMPLES = 64
MAX_NEW_TOKENS = 2048

Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=MAX_BATCH)]
_SAMPLING, _SUGGESTING = Sampling(), SuggestSettings()


def _example(**fields: Any) -> ConfigDict:
    """Give the body that /docs fills in. Left to itself, it would make one up from every field."""
    return ConfigDict(json_schema_extra={"examples": [fields]})


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_only_its_fields(cls, body: Any) -> Any:
        """Stop at the first unknown key. Pydantic would build an error for each of them."""
        for key in body if isinstance(body, dict) else ():
            if key not in cls.model_fields:
                raise unknown_name("field", key[:60], cls.model_fields)
        return body


class PersonalRequest(_Request):
    history: Texts = Field(
        [],
        description="The sentences that this user has written, oldest first, with at most "
        f"{MAX_HISTORY:,} characters in all. The server does not keep them.",
    )

    @model_validator(mode="after")
    def _has_a_short_history(self) -> Self:
        if sum(map(len, self.history)) > MAX_HISTORY:
            raise ValueError(f"give the newest {MAX_HISTORY:,} characters of history at most")
        return self


class _OfferRequest(PersonalRequest):
    block: list[Annotated[str, Field(max_length=MAX_PREFIX)]] = Field(
        [], max_length=MAX_BLOCKED, description="More words or phrases to withhold; * is any text."
    )
    raw: bool | None = Field(
        None, description="Withhold nothing. It is the default with --raw, and refused without."
    )


class _Response(BaseModel):
    model: str = Field(description="The model that answered; for an alias, its version.")


class ScoreRequest(PersonalRequest):
    model_config = _example(texts=["the students opened their books"], per_token=True)

    texts: Texts = Field(description="Each is one sentence.")
    context: Text = Field("", description="What comes before each text.")
    eos: bool = Field(True, description="Also score the end of the sentence.")
    per_token: bool = Field(False, description="Add each token's figures.")
    whole_words: bool = Field(
        False, description="With `per_token`, join characters or subwords into whole words."
    )
    by_sentence: bool = Field(
        False,
        description="Cut the texts where the model expects a line's end, as `typed` is read, and "
        f"give a result for each part. The texts may have {MAX_CHARACTERS:,} characters in all.",
    )

    @model_validator(mode="after")
    def _is_short_enough_to_cut(self) -> Self:
        if self.by_sentence and sum(map(len, self.texts)) > MAX_CHARACTERS:
            raise ValueError(f"with by_sentence, give at most {MAX_CHARACTERS:,} characters in all")
        return self


class TokenResult(BaseModel):
    token: str
    logprob: float | None
    surprisal_bits: float | None
    order: int | None = Field(description="Of the n-gram that matched; null for a neural model.")
    unknown: bool


class ScoreResult(BaseModel):
    logprob: float | None = Field(description="Natural log; null for a probability of zero.")
    tokens: int
    oovs: int
    per_token: list[TokenResult] | None = None


class ScoreResponse(_Response):
    results: list[ScoreResult]


class RankRequest(PersonalRequest):
    model_config = _example(context="the students opened their", candidates=["books", "minds"])

    context: Text = Field("", description="The sentence so far.")
    candidates: Texts = Field(description="Each is a way to go on.")
    eos: bool = Field(False, description="Each candidate ends the sentence.")


class Candidate(BaseModel):
    text: str
    logprob: float | None = Field(description="An unknown word also pays for its spelling.")


class RankResponse(_Response):
    results: list[Candidate] = Field(description="Best first.")


class RescoreRequest(_Request):
    model_config = _example(hypotheses=["their books", "there books"], scores=[-4.2, -4.1])

    hypotheses: Texts = Field(description="Each is one sentence.")
    scores: list[float] = Field(max_length=MAX_BATCH, description="The recogniser's, one each.")
    weight: float = Field(1.0, ge=0, description="Multiplies the model's log-probability.")
    length_bonus: float = Field(0.0, description="Added to the total for each token.")


class RescoreResponse(_Response):
    totals: list[float | None] = Field(description="In the order given; higher is better.")


class SuggestRequest(_OfferRequest):
    model_config = _example(typed="the students opened their ", k=3)

    context: Text = Field("", description="The sentence so far.")
    prefix: str = Field("", max_length=MAX_PREFIX, description="The start of the next word.")
    typed: Text | None = Field(
        None, description="Instead of those two: an input box's text, which the server splits."
    )
    selected: Text = Field("", description="With `typed`: the selection, which comes next.")
    following: Text | None = Field(
        None, description="With `typed`: the rest of the box. It asks for an editor's fields."
    )
    k: int = Field(
        _SUGGESTING.k, ge=1, le=MAX_K, description=f"For phrases, at most {MAX_PHRASES}."
    )
    words: int = Field(1, ge=1, le=MAX_WORDS, description="Words in each suggestion.")
    whole_words: bool = Field(False, description="Join characters or subwords into words.")

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.typed is not None and (self.context or self.prefix):
            raise ValueError("give either typed, or context and prefix")
        if self.typed is None and (self.selected or self.following is not None):
            raise ValueError("with selected or following, give typed")
        if self.words > 1 and self.k > MAX_PHRASES:
            raise ValueError(f"with words above 1, give a k of at most {MAX_PHRASES}")
        return self


class Suggestion(BaseModel):
    token: str
    probability: float
    insert: str | None = Field(None, description="With `typed`: what to put in place of `prefix`.")
    after: str | None = Field(None, description="With `following`: a space to add, or nothing.")


class SuggestResponse(_Response):
    prefix: str = Field(description="With `typed`: the end of it that a suggestion replaces.")
    suggestions: list[Suggestion]
    suffix: str | None = Field(None, description="The start of `following` that is replaced too.")
    attaching: str | None = Field(
        None,
        description="With `following`: a regular expression for the characters that, typed next, "
        "take the place of the space in `after`.",
    )
    sentences: list[str] | None = Field(
        None, description="With `following`: the finished sentences of `typed`, for a history."
    )


class GenerateRequest(_OfferRequest):
    model_config = _example(prompt="the students", seed=0, max_tokens=20)

    prompt: Text = ""
    n: int = Field(1, ge=1, le=MAX_SAMPLES)
    stream: bool = Field(
        False, description='Send server-sent events of {"index", "text"}, then the event `done`.'
    )
    seed: int | None = Field(None, ge=0, lt=1 << 128)
    max_tokens: int = Field(_SAMPLING.max_tokens, ge=1, le=MAX_NEW_TOKENS)
    temperature: float = Field(_SAMPLING.temperature, ge=0)
    top_k: int | None = Field(None, ge=1)
    top_p: float | None = Field(None, gt=0, le=1)
    greedy: bool = False
    skip_unknown: bool = Field(False, description="Never draw the unknown word.")

    def sampling(self) -> Sampling:
        own = {"prompt", "n", "stream", *_OfferRequest.model_fields}
        return Sampling(**self.model_dump(exclude=own))


class GenerateResponse(_Response):
    texts: list[str] = Field(description="Each starts with the prompt.")


class Health(_Response):
    status: str
    tokenizer: str
    vocabulary: int


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy.")


_ERRORS = {
    400: "The request is not valid HTTP, its headers are too long, or its body cannot be decoded.",
    401: "The API key is missing or wrong.",
    403: "The server has no key, and the Host header does not name localhost.",
    413: f"The body is over {MAX_BODY_BYTES:,} bytes.",
    415: "The Content-Type is not application/json.",
    422: "The body is not valid JSON, or a field is wrong or past its limit.",
    503: "The server is too busy for a request of this size. Try again later.",
}


def errors(*own: int) -> dict[int | str, dict[str, Any]]:
    """Describe, for OpenAPI, a route's `own` error statuses and those that any route can give."""
    statuses = sorted({400, 403, 413, 503, *own})
    return {
        **{status: {"model": Refusal, "description": _ERRORS[status]} for status in statuses},
        500: {"description": "A fault in the server.", "content": {"text/plain": {}}},
    }
