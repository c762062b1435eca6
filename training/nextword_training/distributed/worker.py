"""The entry point of a rank that `launch` starts. It reports a failure through a file."""

import os
import pickle
import sys
import threading
import traceback
from pathlib import Path

from nextword.errors import UserError


def _end_with_launcher() -> None:
    os.read(0, 1)
    os._exit(1)


def main(folder: Path) -> int:
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    from nextword_training.train import train

    rank = os.environ["RANK"]
    try:
        with (folder / "job.pickle").open("rb") as file:  # only this user can write to the folder
            sys.path += pickle.load(file)  # where the user's callbacks were imported from
            job = pickle.load(file)
        train(**job)
    except (UserError, OSError) as error:
        (folder / f"refusal-{rank}").write_text(str(error))
        return 2
    except Exception:
        (folder / f"crash-{rank}").write_text(traceback.format_exc())
        return 3
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
