"""What the NuGet package starts, as `python -m sharpcheck.cli.serve`. It is not for users, and has no command.

Each line of its input is a request, and each line of its output a reply with the same id. Requests are served at once,
each on a thread. It ends when its input does, and its workers end with it.
"""

import json
import os
import threading
import traceback
from typing import NoReturn

from sharpcheck.features.serving.service import OracleService
from sharpcheck.model.errors import OWN_FAULT, SharpcheckError
from sharpcheck.model.version import VERSION
from sharpcheck.plugins import RUNNER
from sharpcheck.report.escaping import printable_lines
from sharpcheck.system import scratch


def main() -> NoReturn:
    # Nothing else may read a request, or write among the replies.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    service, writing = OracleService(RUNNER), threading.Lock()

    def answer(line: bytes) -> None:
        request = json.loads(line)
        try:
            reply = service.compare(request)
        except SharpcheckError as error:
            reply = {"error": printable_lines(str(error))}
        except Exception:
            reply = {"error": printable_lines(f"{OWN_FAULT}\n{traceback.format_exc()}")}
        with writing:
            print(json.dumps(reply | {"id": request["id"]}), file=replies, flush=True)

    try:
        print(f"\nsharpcheck serves {VERSION}", file=replies, flush=True)
        for line in requests:
            threading.Thread(target=answer, args=[line], daemon=True).start()
    finally:
        scratch.remove_root()
        os._exit(0)


if __name__ == "__main__":
    main()
