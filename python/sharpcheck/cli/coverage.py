"""`sharpcheck coverage`: lists TorchSharp's public members by whether they are mapped."""

import argparse


def main(options: argparse.Namespace) -> int:
    # These import torch, which the other commands leave to their workers.
    from sharpcheck.capture.program import toolchain
    from sharpcheck.features.coverage import report
    from sharpcheck.features.coverage.classification import Status, classify
    from sharpcheck.features.coverage.members import read_api

    api = read_api(toolchain.find(options.torchsharp).assembly if options.torchsharp else None)
    members = classify(api)
    if options.format == "json":
        print(report.as_json(api.version, members))
    else:
        listed = [status for status in Status if options.list in ("all", status.replace(" ", "-"))]
        print(report.as_text(api.version, members, listed))
    return 0
