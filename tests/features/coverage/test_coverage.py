import json
import tomllib
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from sharpcheck import cli
from sharpcheck.features import coverage
from sharpcheck.features.coverage import report
from sharpcheck.features.coverage.classification import Status, classify


def member_at(api, path):
    return next(each for each in api.members if each.path == path)


def status_of(api, member):
    return classify(replace(api, members=(member,)))[0].status


@pytest.mark.parametrize("area", ["training API", "TorchVision"])
def test_nearly_all_is_mapped(api, area):
    assert report.mapped_share(report.totals(classify(api))[area]) >= 0.95


@pytest.mark.parametrize(
    "path",
    [
        "torch.abs",
        "torch.Tensor.abs",
        "torch.Tensor.get_ndim",
        "torch.linalg.det",
        "torch.nn.ReLU",
        "torch.nn.functional.relu",
        "torch.distributions.Normal",
        "torch.optim.lr_scheduler.StepLR",
        "Modules.Linear.get_in_features",
        "Modules.Normal.get_mean",
    ],
)
def test_a_convention_maps_only_the_names_that_pytorch_has(api, path):
    member = member_at(api, path)
    assert status_of(api, member) is Status.MAPPED
    assert status_of(api, replace(member, name=f"{member.name}_unheard_of")) is Status.NOT_MAPPED


def test_a_method_that_pytorch_leaves_abstract_has_no_counterpart(api):
    assert status_of(api, member_at(api, "Modules.Bernoulli.rsample")) is Status.NO_COUNTERPART


def test_every_pattern_for_a_missing_counterpart_matches_a_member(api):
    groups = tomllib.loads(Path(coverage.__file__).with_name("no_counterpart.toml").read_text())["group"]
    signatures = [each.signature for each in api.members]
    patterns = [pattern for group in groups for pattern in group["members"]]
    assert [each for each in patterns if not any(fnmatchcase(signature, each) for signature in signatures)] == []


def test_the_text_lists_what_is_not_mapped_before_its_totals(api):
    text = report.as_text(api.version, classify(api), [Status.NOT_MAPPED])
    assert text.index("not mapped      torch.export.load(String filename): ") < text.index("\ntraining API")
    assert "torch.abs(" not in text


def test_the_json_has_every_member_and_a_reason_for_each_that_is_not_mapped(api, capsys):
    assert cli.main(["coverage", "--format", "json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert len(document["members"]) == len(api.members)
    assert all((each["status"] == "mapped") == (each["reason"] is None) for each in document["members"])
    in_linalg = [each for each in document["members"] if (each["area"], each["status"]) == ("linalg", "mapped")]
    assert document["totals"]["linalg"]["mapped"] == len(in_linalg) > 0


def test_a_file_that_is_not_torchsharp_is_refused(tmp_path, capsys):
    (tmp_path / "TorchSharp.dll").write_text("not an assembly")
    assert cli.main(["coverage", "--torchsharp", str(tmp_path)]) == 2
    assert "is not a build of TorchSharp" in capsys.readouterr().err
