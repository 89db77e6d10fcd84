"""State that is wrong from the start, and shows only later, is reported at the line that made it."""

from sharpcheck import Code


def found(report):
    return [(finding.code, finding.line, finding.cause_line) for finding in report.findings]


def test_a_registered_list_that_has_not_registered_its_contents(compare):
    # The reflection leaves the state that a build of TorchSharp would, if it forgot to register them.
    report = compare("""
        var hidden = System.Reflection.BindingFlags.NonPublic | System.Reflection.BindingFlags.Instance;
        var (parent, list) = (new Net(), ModuleList(Linear(2, 2)));
        dynamic children = typeof(Module).GetField("_internal_submodules", hidden).GetValue(parent);
        children.Add("layers", list);
        parent.train();
        class Net() : Module("net");
    """)

    assert found(report) == [(Code.REGISTRATION, 6, None)]
    assert report.findings[0].subject == "layers.0"
