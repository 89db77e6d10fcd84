"""Posts with no fences. In these tables, a line that begins with + is C#, and one that begins with - is not."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sharpcheck
from capture.pastes.test_reading import SEEDED, TEXTS
from sharpcheck.capture.program.pasted import Language, unfenced
from sharpcheck.capture.program.pasted.cells import lines_of

POSTS = {
    "prose": """
        -Hi, I'm on TorchSharp 0.107.0 (cpu), Windows (x64). Here's my code;
        +using TorchSharp;
        -using the cpu package, if I call step() twice it doesn't change
        +var model = nn.Linear(2, 1); // it's "fine
        -Calling step() crashes.

        -model.to(CPU) leaves the grads behind
        -I expected `x.add_(1);` to change it, see https://example.org/a?b=1
        -## Steps to reproduce
        -- call zero_grad()
        -1. run it
        +model.zero_grad();
        -\u8c22\u8c22\uff01
    """,
    "python first": """
        -x = torch.ones(2)
        -x.add_(1)

        -model = nn.Sequential(
        -    nn.Linear(2, 3),
        -    nn.ReLU())
        -class Net(nn.Module):
        -    def forward(self, x):
        -        h = x // 2

        -        return h.relu()
        -for i in range(3):
        -    model(x).sum().backward()
        +var x = ones(2);
        +x.add_(1);
    """,
    "python last": """
        +var x = ones(2);
        +x.add_(1);

        -The same in PyTorch:

        -x = torch.ones(2)
        -x.add_(1)
        ->>> x
        -tensor([2., 2.])
    """,
    "python with no heading": """
        +var x = ones(2);

        -import torch
        -x = torch.ones(2)
        -x.add_(1)

        -y = x.sum(dim=0)
    """,
    "comments as headings": """
        +// PyTorch version:
        -class Net(nn.Module):
        -    'A net.'
        -    cfg = {
        -        "a": 1,
        -    }
        -net = Net(); net.eval()
        +// C# version:
        +var net = new Net();
        +// in Python this is the same
        +net.eval()
    """,
    "output": """
        +var loss = ones(2).sum();
        -Output:
        -loss = 0.25
        -{ "loss": 0.25 }
        -[2], type = Float32, device = cpu
        -Unhandled exception. System.InvalidOperationException: Tensor invalid -- empty handle.
        -   at TorchSharp.torch.Tensor.get_Handle()
        -   at Program.<Main>$(String[] args) in /src/Program.cs:line 3
        -a.cs(1,2): error CS1002: ; expected
    """,
    "statements over several lines": """
        -My model:
        +class Net : Module<Tensor, Tensor>
        +{
        +    prose inside a class is the compiler's to refuse
        +}
        +[Fact]
        +public static Tensor Twice(Tensor x)
        +    => x * 2;
        +/* this comment has
        +   plain words in it */
        +var text = @"so has
        +this long string here";
        +var some = from x in xs
        +    where x > 1
        +    select x;
        +model = Sequential(
        +Linear(1, 1))
        +.to(CPU);
        -Any idea why?
    """,
    "broken C#": """
        -It goes wrong here:
        +var opt = optim.SGD(ps, 0.1)
        +opt.step()
        +opt.zero_grad
        +opt.step() this is the line
        +opt step();
        +x.sum(dim=0)
        +Consol WriteLine(x)
        +vr x = ones(2);
        +manual_seed(1)
        +y = ones(2)
        +...
        -In PyTorch that works well, and so I went on with this:

        +opt.step()

        +string[] tags = ["a", "b"]

        +Then I call opt.step();
    """,
    "broken C# after Python": """
        +var opt = Make();
        -import torch
        -print(1)

        +opt.step()
    """,
}


@pytest.mark.parametrize("post", POSTS.values(), ids=POSTS)
def test_each_line_goes_to_its_side(post):
    marked = textwrap.dedent(post).strip().split("\n")
    cells = unfenced.cells("\n".join(line[1:] for line in marked))
    found = [
        ("+" if cell.language is Language.CSHARP else "-") + line.text
        for cell in cells
        for line in cell.lines
        if line.text
    ]

    assert found == [line for line in marked if line]


@SEEDED
@given(st.lists(TEXTS | st.sampled_from(["Try: f(1);", "f(); <- here", "`f();`", "x = f(", "import a"]), max_size=5))
def test_all_of_any_text_is_either_kept_or_listed(parts):
    text = "\n".join(parts)
    read = {}
    for line in (line for cell in unfenced.cells(text) for line in cell.lines):
        read[line.number] = read.get(line.number, "") + line.text
    for line in lines_of(text):
        assert _letters(read.get(line.number, "")) == _letters(line.text)


def _letters(text):
    return "".join(text.replace(">", "").replace("`", "").split())


@pytest.mark.parametrize("suffix", [".md", ".txt"])
def test_a_finding_has_the_line_and_column_of_the_file(tmp_path, suffix):
    path = tmp_path / f"post{suffix}"
    path.write_text(
        "Hello, this fails for me\n\n    var w = torch.tensor(new[] { 1.5f, -2f });\n\n"
        "python\nw = torch.tensor([1.5, -2.0])\n\n"
        "> and then in C#: torch.clamp_min_(w, 0); <- here\n\nThanks!\n"
    )
    report = sharpcheck.compare(path)

    assert [(each.code, each.line, each.column) for each in report.findings] == [("SC1008", 8, 19)], str(report)
    assert [each.line for each in report.repairs if "left out" in each.message] == [1, 5, 8, 10]


def test_broken_code_among_prose_is_refused_at_its_line(refusal):
    assert {each.line for each in refusal("Hello there\nvar x = ones(2);\nx.add_(1;\nThanks", ".txt")} <= {3, 4}
    assert refusal("Some words\n\n    var x = ones(2);\n\nx.no_such_method();", ".md")[0].line == 5


def test_code_that_compiles_is_never_taken_for_prose(build):
    result = build("using TorchSharp;\nagain:\nif (torch.ones(1).item<float>() < 0) goto again;\n", ".txt")

    assert (result.code, result.repairs) == (result.given, "")
