"""Writes a program from a seed, and works out its answers from what it has written."""

import random
from dataclasses import dataclass, field

_HEAD = """using System.Runtime.InteropServices;
using TorchSharp;
using static TorchSharp.torch;

Allocator.Load(args[0]);"""
_TAIL = """Console.WriteLine($"peak {Allocator.Read()[1]}");

static Tensor Doubled(Tensor input)
{
    using var scope = NewDisposeScope();
    return (input.exp() * 2).MoveToOuterDisposeScope();
}

static unsafe class Allocator
{
    static nint function;

    public static void Load(string path) =>
        function = NativeLibrary.GetExport(NativeLibrary.Load(path), "sharpcheck_devices_memory");

    public static long[] Read()
    {
        // The checker lets go of the last call's tensors at the next.
        zeros(1).Dispose();
        var use = new long[2];
        fixed (long* first = use) ((delegate* unmanaged<int, long*, void>)function)(0, first);
        return use;
    }
}"""
# Each makes one tensor of the size of `input`.
_OPS = (
    "input.exp()",
    "input + input",
    "ones_like(input)",
    "input.clone()",
    "nn.functional.relu(input)",
    "act.call(input)",
)
_LOOPS = {
    "for": ("for (var round = 0; round < {}; round++)", "}"),
    "foreach": ("foreach (var round in Enumerable.Range(0, {}))", "}"),
    "await": ("for (var round = 0; round < {}; round++)", "}"),
    "parallel": ("Parallel.For(0, {}, new ParallelOptions {{ MaxDegreeOfParallelism = 2 }}, round =>", "});"),
}
_ALONE = ("plain", "using", "disposed", "view")
_SHARED = ("listed", "forgotten", "replaced", "replaced and disposed", "ring", "ring and disposed")
_RING = 3


@dataclass
class Loop:
    """What one loop leaves, by line, and what it keeps on purpose."""

    number: int
    is_on_gpu: bool
    leaks: dict[int, int] = field(default_factory=dict)
    kept: int = 0


@dataclass(frozen=True)
class Disposal:
    made: int
    disposed: int
    used: int


class Program:
    def __init__(self, seed: int) -> None:
        self._random, self._lines = random.Random(seed), _HEAD.split("\n")
        self.loops: list[Loop] = []
        self.disposals: list[Disposal] = []
        self.has_one_peak = True
        """Where threads share the GPU, one may free a tensor between the allocator's count and the ledger's."""
        self.capture = "separate" if self._random.random() < 0.1 else "shared"
        for _ in range(self._random.randint(2, 4)):
            self._add("{")
            self._loop() if self._random.random() < 0.7 else self._disposal()
            self._add("}")
        self.source = "\n".join([*self._lines, _TAIL])

    def _add(self, text: str, depth: int = 0) -> int:
        self._lines.append("    " * depth + text)
        return len(self._lines)

    def _loop(self) -> None:
        choose = self._random.choice
        loop, form, is_small = (
            Loop(len(self.loops), choose((True, True, False))),
            choose(list(_LOOPS)),
            self._random.random() < 0.15,
        )
        self.has_one_peak &= not (loop.is_on_gpu and form == "parallel")
        rounds = self._random.randint(15, 24)
        size = 512 if is_small else choose((384, 448, 512)) << 10
        # A scope belongs to its thread, so one around these would hold only some rounds.
        scope = choose(("none", "round") if form in ("await", "parallel") else ("none", "round", "around"))
        self._add(f"using var input = ones({size // 4}, device: {'CUDA' if loop.is_on_gpu else 'CPU'});", 1)
        self._add("using var act = nn.Tanh();", 1)
        fates = [choose(_ALONE if form == "parallel" else _ALONE + _SHARED) for _ in range(self._random.randint(1, 3))]
        for at in range(len(fates)):
            self._add(
                f"var (list{at}, ring{at}, last{at}) = (new List<Tensor>(), new Tensor[{_RING}], (Tensor)null);", 1
            )
        self._add("var before = Allocator.Read()[0];", 1)
        if scope == "around":
            self._add("using var around = NewDisposeScope();", 1)
        opening, closing = _LOOPS[form]
        self._add(opening.format(rounds), 1)
        self._add("{", 1)
        if form == "await":
            self._add("await Task.Yield();", 2)
        if scope == "round":
            self._add("using var scope = NewDisposeScope();", 2)
        for at, fate in enumerate(fates):
            line, leaks, kept = self._statement(at, fate, scope == "round", rounds)
            loop.kept += kept * size
            if leaks and not is_small:
                loop.leaks[line] = rounds * size
        self._add(closing, 1)
        self._add(f'Console.WriteLine($"loop {loop.number} {{Allocator.Read()[0] - before}}");', 1)
        for at in (at for at, fate in enumerate(fates) if fate == "listed"):
            self._add(f"list{at}[{self._random.randrange(rounds // 2)}].sum().Dispose();", 1)
        self.loops.append(loop)

    def _statement(self, at: int, fate: str, has_scope: bool, rounds: int) -> tuple[int, bool, int]:
        """Its line, whether it leaks, and else how many tensors it keeps."""
        made = self._random.choice(_OPS + ("Doubled(input)",) * (fate in ("using", "disposed", "listed")))
        out = f"({made}).{self._random.choice(('MoveToOuter', 'DetachFrom'))}DisposeScope()" if has_scope else made
        if fate == "plain":
            return self._add(f"var made{at} = {made};", 2), not has_scope, 0
        if fate == "using":
            return self._add(f"using var made{at} = {made};", 2), False, 0
        if fate == "disposed":
            return self._add(f"({made}).Dispose();", 2), False, 0
        if fate == "view":
            self._add(f"using var made{at} = {made};", 2)
            return self._add(f"var part{at} = made{at}.narrow(0, 0, 2);", 2), not has_scope, 0
        if fate in ("listed", "forgotten"):
            return self._add(f"list{at}.Add({out});", 2), fate == "forgotten", rounds * (fate == "listed")
        place, places = (f"last{at}", 1) if fate.startswith("replaced") else (f"ring{at}[round % {_RING}]", _RING)
        if is_disposed := fate.endswith("disposed"):
            self._add(f"{place}?.Dispose();", 2)
        return self._add(f"{place} = {out};", 2), not is_disposed, places * is_disposed

    def _disposal(self) -> None:
        """The same code with its fix must give nothing."""
        is_fixed, device = self._random.random() < 0.3, self._random.choice(("CPU", "CUDA"))
        new = f"ones(6, device: {device})"
        kinds = (
            (
                ["Tensor kept;", "using (NewDisposeScope()) //D", f"    kept = {new}FIX; //M"],
                ".MoveToOuterDisposeScope()",
            ),
            (["Tensor kept;", f"using (var own = {new}) //M //D", "    kept = ownFIX;"], ".alias()"),
            ([f"var own = {new}; //M", "var kept = ownFIX;", "await Task.Run(() => own.Dispose()); //D"], ".alias()"),
            (
                [
                    "var loader = utils.data.DataLoader(utils.data.TensorDataset(ones(6)), 3FIX);",
                    f"var kept = loader.{self._random.choice(('First()', 'ToList()[0]', 'Last()'))}[0]; //M //D",
                ],
                ", disposeBatch: false",
            ),
            (
                [
                    "var (first, kept) = (nn.ReLU(), (Tensor)null);",
                    "first.register_forward_hook((_, _, output) => { kept = outputFIX; return null; });",
                    f"nn.Sequential(first, nn.Tanh()).call({new}); //M //D",
                ],
                ".alias()",
            ),
            (["var layer = nn.Linear(2, 2); //M", "var kept = layer.weightFIX;", "layer.to(CUDA); //D"], ".clone()"),
        )
        texts, fix = self._random.choice(kinds)
        lines = {self._add(text.replace("FIX", fix * is_fixed), 1): text for text in texts}
        use = self._random.choice(
            ("kept.sum();", "cat([kept, kept]);", "_ = kept.shape;", "await Task.Run(() => kept * 2);")
        )
        used = self._add(f"try {{ {use} }} catch (InvalidOperationException) {{ }}", 1)
        if not is_fixed:
            made, disposed = (next(line for line, text in lines.items() if mark in text) for mark in ("//M", "//D"))
            self.disposals.append(Disposal(made, disposed, used))
