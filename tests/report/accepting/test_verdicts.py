import json
from dataclasses import replace

import pytest

from sharpcheck import Calls, Problem
from sharpcheck.report.formats import json_form

ERROR, WARNING, BACKWARD, SAVE = "o.step();", "o.zero_grad();", "x.backward();", "m.save();"
THREW = {"problems": (Problem("it threw"),)}


def accepted(statement):
    name = {ERROR: "SC1010", WARNING: "SC2001"}.get(statement, "unchecked")
    return f"{statement} // sharpcheck: accept {name}"


@pytest.mark.parametrize(
    ("lines", "fields", "usual", "strict"),
    [
        ([], {}, 0, 0),
        ([WARNING], {}, 0, 1),
        ([SAVE], {}, 0, 5),
        ([WARNING, BACKWARD], {}, 5, 1),
        ([accepted(WARNING)], {}, 0, 0),
        ([accepted(SAVE)], {}, 0, 0),
        ([accepted(ERROR)], {}, 0, 0),
        ([accepted(ERROR), ERROR], {}, 1, 1),
        ([accepted(ERROR), BACKWARD], {}, 5, 5),
        ([accepted(ERROR), accepted(BACKWARD)], {}, 0, 0),
        ([accepted(BACKWARD)], {"calls": Calls(1, 0)}, 5, 5),
        ([accepted(ERROR)], THREW, 3, 3),
        ([WARNING], THREW, 3, 1),
        ([ERROR], THREW, 1, 1),
    ],
)
def test_exit_codes(judge, lines, fields, usual, strict):
    assert [judge("\n".join(lines), strict=each, **fields).exit_code for each in (False, True)] == [usual, strict]


def test_what_is_accepted_is_counted_in_every_form(judge):
    report = judge("\n".join([accepted(WARNING) + " -- \x1b[31m", accepted(SAVE), "// sharpcheck: \x1b", ERROR]))
    assert "(1 error, 0 warnings, 1 accepted; 9 of 9 calls compared, 1 accepted unchecked)" in str(report)
    [fields] = json.loads(json_form.render([report]))["programs"]
    assert [each["code"] for each in fields["findings"]] == ["SC1010"]
    assert [(each["code"], each["accepted_by"]["reason"]) for each in fields["accepted"]] == [("SC2001", "\x1b[31m")]
    assert json_form.from_json(fields) == replace(report, sources={})
