"""The worker's entry point. The order matters: virtual devices, torch, .NET, and then TorchSharp."""

import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import NoReturn

from sharpcheck import devices
from sharpcheck.errors import InstallationError, UsageError
from sharpcheck.report.model import Problem, ProgramReport, Verdict
from sharpcheck.worker import system, verdict
from sharpcheck.worker.exchange import Exchange


def main() -> NoReturn:
    system.tie_to_parent()
    exchange = Exchange(Path(sys.argv[1]))
    job = exchange.read_job()
    # PyTorch's advice about the twin's calls is of no use to the user.
    warnings.simplefilter("ignore")
    try:
        if job.devices != "real":
            devices.install(job.devices)
        from sharpcheck.worker.execution import Execution

        Execution(job, exchange).run()
    except UsageError as error:
        outcome, message = Verdict.REFUSED, str(error)
    except InstallationError as error:
        outcome, message = Verdict.BROKEN, str(error)
    except ImportError as error:
        outcome, message = Verdict.BROKEN, f"{error}. Run `sharpcheck doctor` to check the installation."
    except Exception:
        outcome, message = (
            Verdict.BROKEN,
            f"sharpcheck itself has failed. Please report this.\n{traceback.format_exc()}",
        )
    report = verdict.with_problems(ProgramReport(job.program, outcome), outcome, [Problem(message.rstrip())])
    exchange.write_report(report, final=True)
    os._exit(0)


if __name__ == "__main__":
    main()
