"""The options of `serve`, and of an export to ONNX."""

from dataclasses import dataclass
from typing import Literal

from nextword.query_settings import BLOCK_HELP, RAW_HELP
from nextword.settings import PathLike, Settings, setting

KEY_VARIABLE = "NEXTWORD_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ServeSettings(Settings):
    host: str = setting(
        "127.0.0.1", f"any but loopback needs {KEY_VARIABLE} or --open", metavar="H"
    )
    port: int = setting(8000, "0 takes a free one", metavar="P", least=0, most=65535)
    open: bool = setting(False, "answer anyone who can reach the port, without a key")
    poll_seconds: float = setting(
        5.0, "how often to ask where an alias points", metavar="S", least=0.01
    )
    raw: bool = setting(False, RAW_HELP)
    block: PathLike | None = setting(None, BLOCK_HELP, metavar="FILE")


@dataclass(frozen=True, kw_only=True)
class OnnxSettings(Settings):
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
