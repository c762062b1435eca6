"""The options of `serve`, and of an export to ONNX."""

from dataclasses import dataclass
from typing import Literal

from nextword.errors import UserError
from nextword.query_settings import require_at_least
from nextword.settings import setting

KEY_VARIABLE = "NEXTWORD_API_KEY"


@dataclass(frozen=True, kw_only=True, slots=True)
class ServeSettings:
    host: str = setting(
        "127.0.0.1", f"any but loopback needs {KEY_VARIABLE} or --open", metavar="H"
    )
    port: int = setting(8000, "0 takes a free one", metavar="P")
    open: bool = setting(False, "answer anyone who can reach the port, without a key")
    poll_seconds: float = setting(5.0, "how often to ask where an alias points", metavar="S")

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise UserError(f"port={self.port}; give one from 0 to 65535.")
        require_at_least(0.01, poll_seconds=self.poll_seconds)


@dataclass(frozen=True, kw_only=True, slots=True)
class OnnxSettings:
    form: Literal["offline", "streaming"] = setting(
        "offline", "offline scores whole hypotheses; streaming takes one token and a state"
    )
    sos_id: int | None = setting(
        None, "the recogniser's id for the start of a sentence (default: that of <s>)", metavar="ID"
    )
    eos_id: int | None = setting(
        None, "the recogniser's id for the end of a sentence (default: that of </s>)", metavar="ID"
    )
    quantize: bool = setting(False, "store the weight matrices as int8")
