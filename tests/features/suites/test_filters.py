import pytest

from sharpcheck import UsageError
from sharpcheck.capture.program.suite_filters import parse

TEST = {"fullyqualifiedname": ["Net.Layers.Linear"], "displayname": ["Linear(a: 1|2)"], "needs": ["GPU", "Data"]}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("layers.lin", True),
        ("FullyQualifiedName=Net.Layers", False),
        (" fullyqualifiedname = net.layers.linear ", True),
        ("FullyQualifiedName!~Linear", False),
        ("Needs=data", True),
        ("Needs!=GPU", False),
        ("Speed!=Slow", True),
        ("Speed~Slow", False),
        ("Linear|Conv&Norm", True),
        ("(Linear|Conv)&Norm", False),
        ("Conv&Norm|((Needs=GPU))", True),
        (r"DisplayName=Linear\(a: 1\|2\)", True),
    ],
)
def test_expressions_mean_what_they_do_to_dotnet_test(expression, expected):
    assert parse(expression)(TEST) is expected


@pytest.mark.parametrize(
    "expression", ["", " ", "a|", "&a", "a&&b", "(a", "a)", "()", "a=", "=a", "a==b", "a!b", "a(b)", "a\\", "(" * 999]
)
def test_a_malformed_expression_is_refused(expression):
    with pytest.raises(UsageError, match="--filter"):
        parse(expression)
