"""Each paste calls `erf(ones(2))` somewhere, and that call must keep its line and its column whatever is repaired."""

import pytest

import sharpcheck

HEAD = "using TorchSharp; using static TorchSharp.torch; using static TorchSharp.torch.nn;\n"

# The paste, and what the compiled text must hold.
SOURCE_FILES = {
    "names of many classes": (
        """
        var clock = Stopwatch.StartNew();
        Linear layer = Linear(2, 2);
        var y = F.relu(erf(ones(2))) + leaky_relu(ones(2))[Ellipsis];
        var optimizer = SGD(layer.parameters(), 0.1);
        Modules.SGD same = optimizer;
        layer.to(CPU);
        """,
        ["using System.Diagnostics;", "torch.nn.functional.leaky_relu(", "torch.optim.SGD(", "TorchSharp.Modules.SGD"],
    ),
    "usings that are late, relative or unknown": (
        """
        using MyCompany.Logging;
        using TorchSharp.torchvision;
        using G = torch.nn.functional;
        var x = G.relu(erf(ones(2)));
        using System.Text;
        var text = new StringBuilder();
        """,
        ["using static TorchSharp.torchvision;", "using G = TorchSharp.torch.nn.functional;"],
    ),
    "a bare method that compiles": (HEAD + "void Repro() { erf(ones(2)); }", ["Repro();"]),
    "a bare method and its helper": (
        """
        private static Tensor Make() => erf(ones(2));
        public async Task Run() { await Task.Yield(); Make(); }
        """,
        ["await Run();"],
    ),
    "a bare Main": ("static void Main(string[] args)\n{\n    erf(ones(2));\n}", ["Main(args);"]),
    "members that need a class": (
        """
        private void Go() { this.Use(_size); Use("two"); }
        void Use(long size) { erf(ones(2)); }
        void Use(string name) { }
        private readonly long _size = 2;
        """,
        ["new Pasted().Go();", "internal void Go()"],
    ),
    "members among statements": (
        """
        private static int size = 2;
        public static Tensor Make() => zeros(size);
        Make();
        erf(ones(2));
        """,
        ["int size = 2;"],
    ),
    "a class of tests": (
        """
        using Xunit;
        namespace TorchSharp;
        public class Bugs
        {
            [Fact, TestOf(nameof(erf))]
            public void erf() { var y = 0 + ones(1); }
            [Theory]
            [InlineData(1, "a")]
            [InlineData(2, "b")]
            public static void Rows(int n, string s) { torch.ones(n).add(torch.zeros(1)); }
            public void NotATest() { }
        }
        class Other { public Tensor T = erf(ones(2)); }
        """,
        ["new TorchSharp.Bugs().erf();", 'TorchSharp.Bugs.Rows(2, "b");'],
    ),
    "a class with no Main": ("class Demo { void Show() { erf(ones(2)); } }", ["new Demo().Show();"]),
    "a Main without usings": (
        "namespace A;\nclass Program { static void Main() { erf(ones(2)); } }",
        ["namespace A;"],
    ),
    "types and a namespace before statements": (
        """
        enum TokenKind { A }
        namespace Mine { record Size(int N); }
        private class Box { public Tensor T = erf(ones(2)); }
        var box = new Box(); var size = new Size((int)TokenKind.A);
        """,
        ["using Mine;"],
    ),
    "curly quotes": (
        HEAD
        + 'var n = 1; var a = $\u201c{n} // it\u2019s\u201d + \u2018c\u2019 + "say \u201chi\u201d"; erf(ones(2));\n'
        'var b = "open\u201d;\nvar c = \u201cshut"; // \u201cleft\u201d',
        ['$"{n} // it\u2019s" + \'c\' + "say \u201chi\u201d"', '"open";', '"shut"; // \u201cleft\u201d'],
    ),
    "dashes and invisible characters": (
        HEAD + "\u200bvar\u00a0n = 3 \u2212 1 \u2013 1\uff1b erf(ones(2));",
        ["3 - 1 - 1;"],
    ),
    "HTML entities": (
        HEAD + "Console.WriteLine(&quot;a&quot;); erf(ones(2)).sum().item&lt;float&gt;();",
        ['("a")', "item<float>()"],
    ),
    "a brace too many": ("void A() {\n  erf(ones(2));\n}\n}\n", ["A();"]),
    "a trailing product": ("var a = erf(ones(2));\na * a // squared", ["Console.WriteLine(a * a);"]),
    "a trailing call with no value": ("erf(ones(2));\nConsole.WriteLine(1)", ["\nConsole.WriteLine(1);"]),
    "properties that were methods": (
        """
        var p = new Parameter(erf(ones(2)));
        p.set_grad(p.grad()?.clone());
        var first = Linear(1, 1).parameters()[0].grad().Data<float>()[0] + p.DataItem<float>();
        """,
        ["p.grad = p.grad?.clone();", "parameters().ToArray()[0].grad.data<float>()", "p.item<float>()"],
    ),
    "renamed members and arguments": (
        """
        var conv = Conv2d(1, 1, kernelSize: 3, paddingMode: PaddingModes.Zeros);
        conv.Eval();
        conv.Weight.sum(new long[] { 0 }, keepDim: true).mean(dimensions: new long[] { 0 });
        Dropout(probability: 0.1); ones(2, requiresGrad: true).cumsum(dimension: 0);
        var x = Float32Tensor.rand(new long[] { 2 }) + erf(ones(2));
        """,
        ["kernel_size: 3, padding_mode:", "conv.eval()", "Dropout(p: 0.1)", "cumsum(dim: 0)", "dtype: torch.Scala"],
    ),
    "losses that were delegates": (
        """
        using static TorchSharp.torch.nn.functional;
        Loss loss = mse_loss(Reduction.Sum);
        var y = loss(erf(ones(2)), ones(2)) + nn.functional.l1_loss()(ones(2), ones(2)) + mse_loss(ones(1), ones(1));
        """,
        ["torch.nn.MSELoss(Reduction.Sum)", "loss.forward(erf", "L1Loss().forward(", "+ mse_loss(ones(1), ones(1))"],
    ),
    "modules that were not generic": (
        """
        class Net : Module
        {
            private Module body;
            private ModuleList extra = new ModuleList();
            public Net() : base("net")
            {
                var layers = new List<(string, Module)>();
                Fill(layers);
                body = Sequential(layers);
            }
            void Fill(List<(string, Module)> into) => into.Add(("a", Block()));
            static Module Block() => Linear(2, 2);
            public override Tensor forward(Tensor x, Tensor y)
            {
                foreach (var layer in extra) x = layer.forward(x);
                return body.forward(x) + y;
            }
        }
        Module net = new Net();
        net.forward(erf(ones(2)), ones(2));
        """,
        ["Net : Module<Tensor, Tensor, Tensor>", "Module<Tensor, Tensor> body", "((Module<Tensor, Tensor>)layer)"],
    ),
    "a loader that was a class": (
        """
        var data = torch.utils.data.TensorDataset(erf(ones(2)));
        using var loader = new torch.utils.data.DataLoader(data, 2);
        torchvision.transforms.Grayscale().forward(ones(3, 1, 1));
        """,
        ["loader = torch.utils.data.DataLoader(", "Grayscale().call("],
    ),
}

OTHER_FORMS = {
    "a script that hides its variables": (
        ".csx",
        """
        #r "System.Xml"
        #i "nuget: /somewhere"
        var x = 1;
        foreach (var x in new[] { 2, 3 }) display(x + 1);
        erf(ones(2)).Display();
        x
        """,
        ["foreach (var x_2 in", "Console.WriteLine(x_2 + 1)", "Console.WriteLine(x);"],
    ),
    "cells that declare a name again": (
        ".dib",
        """
        #!meta
        {"kernelInfo": {"defaultKernelName": "csharp"}}
        #!markdown
        var no = "code";
        #!csharp
        class Net { public int t = 1; }
        var (t, u) = (1, 2);
        t
        #!csharp
        #!time
        class Net { public Net() { } public int t = 2; }
        var t = erf(ones(2)); Func<int, int> f = t => t;
        new { t, new Net { t = u }.t.GetType().Name }.t
        """,
        [
            "Console.WriteLine(t);",
            "var t_2 = erf",
            "f = t => t;",
            "new { t = t_2, new Net_2 { t = u }.t",
            "public Net_2()",
        ],
    ),
    "blocks in quotations, lists and details": (
        ".md",
        """
        > ```C#
        > var a = @"two
        > lines";
        > ```

        1. Then:
           ~~~ cs title="x"
           var b = a.Length
           erf(ones(2));
           ~~~

        <details>
        ```
        Console.WriteLine(b);
        ```
        </details>

            Console.WriteLine("indented");
        """,
        ['@"two\nlines"', "a.Length;", "Console.WriteLine(b);", '"indented"'],
    ),
    "two programs in one issue": (
        ".md",
        """
        ```cs
        using TorchSharp;
        class Program { static void Main() { Console.WriteLine(1); } }
        ```
        ```cs
        using TorchSharp;
        class Program { static void Main() { erf(ones(2)); } }
        ```
        """,
        ["Program.Main();", "Program_2.Main();"],
    ),
    "code that begins on the fence": (".md", "```var x = erf(ones(2));\nx.sum();```", ["var x = erf"]),
    "Markdown that is all code": (".md", "var x = 1;\nerf(ones(2));", ["var x = 1;"]),
    "a fence in a source file": (".cs", "Here's my code:\n```\nerf(ones(2));\n```\n", ["erf(ones(2));"]),
    "a fence in a string": (".cs", 'var s = """\n```\n#r "nuget: x"\n""";\nerf(ones(2));', ['```\n#r "nuget: x"']),
    "text of no known kind": (".txt", "erf(ones(2))", ["Console.WriteLine(erf(ones(2)));"]),
}


@pytest.mark.parametrize(
    ("suffix", "text", "wanted"),
    [*((".cs", *case) for case in SOURCE_FILES.values()), *OTHER_FORMS.values()],
    ids=[*SOURCE_FILES, *OTHER_FORMS],
)
def test_it_compiles_and_keeps_its_places(build, suffix, text, wanted):
    result = build(text, suffix)

    assert [each for each in wanted if each not in result.code] == [], result.code
    [site] = result.sites("erf")
    assert result.text_at(site).startswith("erf(ones(2))")
    assert result.repairs


def test_what_compiles_is_left_alone(build):
    text = HEAD + 'var s = "\u201cq\u201d &lt;";\r\nvoid Unused() { }\nclass Tests { public void Go() { } }\n'
    result = build(text)

    assert (result.code, result.built.repairs) == (text, ())


def test_each_repair_is_listed_at_its_line(build):
    result = build("var p = ones(1);\nvar g = p.grad();\n\ng = p.grad();\n")

    assert result.built.repairs == (
        sharpcheck.Repair("added `using static TorchSharp.torch;`", 1, 9),
        sharpcheck.Repair("changed `grad()` to the property `grad` (also at line 4)", 2, 11),
    )


def test_only_what_was_posted_to_be_run_is_called(build):
    result = build("class Net { public void Reset() { } }\nvar net = new Net();\nvoid Later() { }\nones(1);")

    assert "added a call" not in result.repairs


def test_omitted_arguments_are_known_in_repaired_code(build):
    [first, second] = build("class A { }\nDropout(probability: 0.5); Dropout();").sites("Dropout")

    assert [each["omitted"] for each in first["parameters"]] == [False, True]
    assert [each["omitted"] for each in second["parameters"]] == [True, True]


def test_blocks_that_are_not_the_program_are_left_out_and_listed(build):
    result = build(
        """
        ```csharp
        var x = erf(ones(2));
        ```
        ```csharp
        System.InvalidOperationException: 'Tensor invalid -- empty handle.'
           at TorchSharp.torch.Tensor.get_Handle();
        ```
        ```cs
        tensor([1., 2.], grad_fn=<ErfBackward>)
        ```
        ```
        import torch
        x = torch.ones(2);
        ```
        The cause is in TorchSharp:
        ```cs
        public override Tensor forward(Tensor input) { return THSNN_forward(handle, input.Handle); }
        ```
        ```python
        y = 1;
        ```
        """,
        ".md",
    )

    assert [line.partition(": ")[0] for line in result.repairs.split("\n") if "left out" in line] == ["5", "17"]
    assert "(also at lines 9, 12)" in result.repairs
    assert result.code.strip().endswith("var x = erf(ones(2));")


MISSING = {
    "a field": (".cs", "var x = ones(1);\nvar (a, b) = _net.call(x);", 2, "'_net'"),
    "a variable that torch has a function for": (".cs", "var x = ones(1);\nx.to(device);", 2, "'device'"),
    "one that would even compile": (".cs", "var x = ones(1);\nConsole.WriteLine(manual_seed);", 2, "'manual_seed'"),
    "a variable that torch has a class for": (".cs", "var x = ones(1);\noptim.step();", 2, "'optim'"),
    "a class": (".cs", "using Mine;\nvar net = new MyNet();", 2, "'MyNet'"),
    "a field's value": (".cs", "void Go() { _net.train(); }\nprivate Linear _net;", 2, "`_net` is never given"),
    "arguments": (".cs", "//\npublic void Train(Tensor x, int n) { }", 2, "`Train`, and it needs `x`, `n`"),
    "code that uses a class": (".cs", "//\nclass Net { public int Size => 1; }", 2, "`Net` is declared"),
    "an override's class": (".cs", "//\npublic override Tensor forward(Tensor x) => x;", 2, "its class is missing"),
    "what dots stand for": (".cs", "var x = ones(1);\n\u2026\nx.sum();", 2, "left out"),
    "the end of the code": (".cs", "void Go() {\n  ones(1);\n", 2, "} expected"),
    "a semicolon in a source file": (".cs", "ones(1);\nones(1)\nones(2);", 2, "; expected"),
    "a name in one of two blocks": (".md", "```cs\nones(1);\n```\n```cs\nmodel.eval();\n```", 5, "'model'"),
    "another script": (".csx", '//\n#load "model.csx"\nones(1);', 2, "model.csx"),
    "shallow nesting": (".cs", "//\nvar x = " + "(" * 5000 + "1" + ")" * 5000 + ";", 2, "nested"),
    "shallow F#": (".fsx", "//\nlet x = " + "(" * 5000 + "1" + ")" * 5000, 2, "nested"),
    "shallow strings": (".cs", "//\nvar x = " + '$"{' * 50 + "1" + '}"' * 50 + ";", 2, "nested"),
    "few choices": (".cs", "//\nvar x = " + "a ? b < c > (d) : " * 3000 + "1;", 2, "nested"),
    "a short expression": (".cs", "//\nvar x = 1" + " + 1" * 50000 + ";", 2, "nested"),
}


@pytest.mark.parametrize(("suffix", "text", "line", "words"), MISSING.values(), ids=MISSING)
def test_what_is_missing_is_refused_by_name_and_line(refusal, suffix, text, line, words):
    [problem] = refusal(text, suffix)

    assert problem.line == line
    assert words in problem.message
