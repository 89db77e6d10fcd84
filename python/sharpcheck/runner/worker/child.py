"""A worker's life. The order matters: virtual devices, torch, .NET, and then TorchSharp."""

import gc
import importlib
import json
import os
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from sharpcheck.model import verdict
from sharpcheck.model.errors import OWN_FAULT, InstallationError, UsageError
from sharpcheck.model.report import Problem, ProgramReport, Verdict
from sharpcheck.runner.worker.exchange import Exchange
from sharpcheck.runner.worker.task import Server, Task
from sharpcheck.system import devices, labelled_devices, processes, workers


def preload(server: Server) -> Exception | None:
    """All that can be done before a job comes, and so before a fork. It must start no thread. A failure is kept."""
    # PyTorch's advice about the twin's calls is of no use to the user.
    warnings.simplefilter("ignore")
    # Imports leave little garbage, and would set off hundreds of collections.
    gc.disable()
    try:
        if server.takes_turns:
            os.environ.update(processes.TAKES_TURNS | dict(os.environ))
        if server.devices != "real":
            has_labels = server.labels or (server.takes_turns and not devices.are_available())
            (labelled_devices if has_labels else devices).install(server.devices)
        importlib.import_module("sharpcheck.runner.worker.live").preload()
        capture = "separate" if server.takes_turns else "shared"
        for module in (f"sharpcheck.runner.worker.{capture}", *server.preloaded):
            importlib.import_module(module)
        importlib.import_module("sharpcheck.runner.worker.lazy_dynamo").install()
    except Exception as error:
        return error
    finally:
        gc.enable()
    # A collection would otherwise visit all of torch, and so copy its pages into every worker.
    gc.freeze()
    # A large model's event has thousands of views, which outlive young collections and would soon set off a full one.
    gc.set_threshold(2000, 10, 100)
    processes.keep_freed_memory()
    return None


def prepare_dotnet() -> None:
    with suppress(Exception):
        importlib.import_module("sharpcheck.capture.bridge.runtime").preload()


def start_dotnet() -> None:
    """While a worker waits for its job. What goes wrong now will go wrong again then, and be reported."""
    with suppress(Exception):
        importlib.import_module("sharpcheck.capture.bridge.runtime").started().warm_up()
        importlib.import_module("sharpcheck.capture.bridge.tensor_views").load_tensor_views()


def work(failure: Exception | None, folder: Path) -> NoReturn:
    exchange = Exchange(folder)
    task: Task = exchange.take_task()
    try:
        if failure is not None:
            raise failure
        os.chdir(task.directory)
        os.environ.clear()
        os.environ.update(task.environment)
        task.execute(exchange)
    except UsageError as error:
        outcome, message = Verdict.REFUSED, str(error)
    except InstallationError as error:
        outcome, message = Verdict.BROKEN, str(error)
    except ImportError as error:
        outcome, message = Verdict.BROKEN, f"{error}. Run `sharpcheck doctor` to check the installation."
    except Exception:
        outcome, message = Verdict.BROKEN, f"{OWN_FAULT}\n{traceback.format_exc()}"
    report = verdict.with_problems(ProgramReport(task.program, outcome), outcome, [Problem(message.rstrip())])
    exchange.write_report(report, final=True)
    os._exit(0)


def main() -> NoReturn:
    server, *how = sys.argv[1:]
    failure = preload(Server(**json.loads(server)))
    steps = (prepare_dotnet, start_dotnet) if failure is None else (lambda: None, lambda: None)
    work(failure, workers.await_job(how, *steps))


if __name__ == "__main__":
    main()
