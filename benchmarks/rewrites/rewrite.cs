// Rewrites programs at random places. An edit is kept if the program still compiles, and calls the same overloads.
// Arguments: a JSON file of requests, the JSON file to write, support.cs, and the assemblies that programs use.
using System.Text.Json;
using System.Text.RegularExpressions;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;
using Microsoft.CodeAnalysis.Text;

const int MostEditsOfAKind = 4, MostTries = 12;

var support = CSharpSyntaxTree.ParseText(File.ReadAllText(args[2]));
var usings = "System System.Collections.Generic System.IO System.Linq System.Threading System.Threading.Tasks".Split();
var framework = Directory.GetFiles(Path.GetDirectoryName(typeof(object).Assembly.Location)!, "System*.dll")
    .Append(typeof(Microsoft.CSharp.RuntimeBinder.Binder).Assembly.Location)
    .Append(System.Reflection.Assembly.Load("netstandard").Location);
var surroundings = CSharpCompilation.Create(
    "Program",
    [support, CSharpSyntaxTree.ParseText(string.Concat(usings.Select(name => $"global using {name};")))],
    framework.Concat(args[3..]).Select(path => MetadataReference.CreateFromFile(path)),
    new CSharpCompilationOptions(OutputKind.ConsoleApplication, allowUnsafe: true));

var requests = JsonSerializer.Deserialize<Request[]>(File.ReadAllText(args[0]), JsonSerializerOptions.Web)!;
File.WriteAllText(args[1], JsonSerializer.Serialize(requests.Select(Answer), JsonSerializerOptions.Web));

Rewritten Answer(Request request)
{
    var code = new Code(SourceText.From(request.Source), surroundings);
    var random = new Random(request.Seed);
    List<string> applied = [];
    foreach (var kind in request.Kinds)
    {
        var isWhole = kind is "device" or "float64" or "bfloat16";
        var wanted = isWhole ? 1 : random.Next(1, MostEditsOfAKind + 1);
        for (var (tries, made) = (0, 0); tries < MostTries && made < wanted; tries++)
        {
            var edits = new Rewrites(code, random).Of(kind).ToArray();
            if (edits.Length == 0)
            {
                break;
            }
            var edited = new Code(code.Text.WithChanges(edits[random.Next(edits.Length)]), surroundings);
            if (edited.Compiles && (isWhole || kind is "dynamic" || edited.CallsAllOf(code)))
            {
                (code, made) = (edited, made + 1);
                applied.Add(kind);
            }
        }
    }
    var text = code.Text.ToString();
    var named = support.GetRoot().ChildNodes().OfType<ClassDeclarationSyntax>().Where(each => Regex.IsMatch(text, $@"\b{each.Identifier}[.<]"));
    return new(text + string.Concat(named.Select(each => $"\n{each}\n")), [.. applied.Distinct()]);
}

record Request(string Source, int Seed, string[] Kinds);

record Rewritten(string Source, string[] Kinds);

sealed class Code
{
    public Code(SourceText text, CSharpCompilation surroundings)
    {
        var tree = CSharpSyntaxTree.ParseText(text);
        (Text, Model) = (text, surroundings.AddSyntaxTrees(tree).GetSemanticModel(tree));
        Nodes = [.. tree.GetRoot().DescendantNodes()];
    }

    public SourceText Text { get; }

    public SemanticModel Model { get; }

    public SyntaxNode[] Nodes { get; }

    public bool Compiles => !Model.GetDiagnostics().Any(each => each.Severity == DiagnosticSeverity.Error);

    public static bool IsTorch(ISymbol? symbol) => symbol?.ContainingAssembly?.Name == "TorchSharp";

    public static bool Is(ITypeSymbol? type, string name) => type is not null && ((IsTorch(type) && type.Name == name) || Is(type.BaseType, name));

    public ISymbol? SymbolOf(SyntaxNode node) => Model.GetSymbolInfo(node).Symbol;

    public ITypeSymbol? TypeOf(SyntaxNode node) => Model.GetTypeInfo(node).Type;

    public bool CallsAllOf(Code earlier)
    {
        var calls = Calls();
        return earlier.Calls().All(each => calls[each.Key].Count() >= each.Count());
    }

    ILookup<string, ISymbol> Calls() => Nodes
        .Where(node => node is SimpleNameSyntax or BinaryExpressionSyntax or BaseObjectCreationExpressionSyntax or ElementAccessExpressionSyntax)
        .Select(SymbolOf).OfType<ISymbol>().Where(symbol => symbol is IMethodSymbol or IPropertySymbol && IsTorch(symbol))
        .ToLookup(symbol => symbol.ToDisplayString());
}

// Each method lists the edits of one kind that the program has a place for. An edit is one or more changes to the text.
sealed class Rewrites(Code code, Random random)
{
    public IEnumerable<TextChange[]> Of(string kind) => kind switch
    {
        "collection" => Values().Select(InCollection),
        "sequence" => Values().SelectMany(Relisted),
        "helper" => Values().Select(ThroughHelper).Concat(Statements().Select(InLocalFunction)),
        "field" => Values().Select(InHolder).Concat(LocalsAsFields()),
        "lambda" => Values().Select(InLambda).Concat(Statements().Select(each => Replace(each, $"new Action(() => {each.Expression})();"))).Concat(MethodGroups()),
        "dynamic" => DynamicOperands(),
        "thread" => Values().Where(IsCall).Select(each => Replace(each, $"Task.Run<{Name(each)}>(() => {each}).GetAwaiter().GetResult()")).Concat(Statements().Select(OnThread)),
        "async" => Values().Select(Awaited).Concat(Statements().Where(CanAwait).Select(AfterAwait)),
        "logging" => Statements().SelectMany(Logged),
        "evaluation" => Evaluations(),
        "device" => OnOtherDevices(),
        "float64" or "bfloat16" => InDtype($"TorchSharp.torch.{kind}"),
        _ => throw new ArgumentException($"There is no rewrite called {kind}."),
    };

    TextChange[] InCollection(ExpressionSyntax value) => Replace(value, Pick(
        $"(new {Name(value)}[] {{ {value} }})[0]",
        $"new List<{Name(value)}> {{ {value} }}.Single()",
        $"new Dictionary<string, {Name(value)}> {{ [\"it\"] = {value} }}[\"it\"]",
        $"Enumerable.Repeat<{Name(value)}>({value}, 2).ToList()[1]",
        $"Tuple.Create<int, {Name(value)}>(0, {value}).Item2"));

    IEnumerable<TextChange[]> Relisted(ExpressionSyntax value)
    {
        string[] forms = code.TypeOf(value) switch
        {
            // A sequence of the program's own may have no end.
            { Name: "IEnumerable" } when !Mentions(@"while \(true\)") || Code.IsTorch(code.SymbolOf(value)) =>
            [
                $"{value}.ToList()", $"{value}.ToArray()", $"{value}.Where(_ => true)", $"{value}.Select(each_ => each_)", $"Pass.OneByOne({value})",
                $"{value}.Select((each_, at_) => (each_, at_)).ToDictionary(pair_ => pair_.at_, pair_ => pair_.each_).Values",
            ],
            { Name: "Dictionary" } => [$"{value}.ToDictionary(pair_ => pair_.Key, pair_ => pair_.Value)"],
            { Name: "List" or "IList" } => [$"{value}.ToList()"],
            IArrayTypeSymbol => [$"{value}.ToList().ToArray()"],
            _ => [],
        };
        // A copy would not get what the program then writes to it.
        var isRead = IsCall(value) || value.Parent is ArgumentSyntax or ForEachStatementSyntax;
        return isRead ? forms.Select(form => Replace(value, $"(({Name(value)}){form})")) : [];
    }

    TextChange[] ThroughHelper(ExpressionSyntax value) =>
        Replace(value, Pick($"Pass.Through<{Name(value)}>({value})", $"(({Name(value)})Pass.Boxed({value}))"));

    TextChange[] InLocalFunction(ExpressionStatementSyntax statement) =>
        Replace(statement, string.Format("{{ void Do{0}() => {1}; Do{0}(); }}", random.Next(1000), statement.Expression));

    TextChange[] InHolder(ExpressionSyntax value) => Replace(value, $"new Holder<{Name(value)}>({value}).{Pick("Field", "Property")}");

    IEnumerable<TextChange[]> LocalsAsFields() =>
        from statement in code.Nodes.OfType<LocalDeclarationStatementSyntax>()
        where statement is { Parent: GlobalStatementSyntax, IsConst: false, UsingKeyword.RawKind: 0, Declaration.Variables: [{ Initializer: not null }] }
        let variable = statement.Declaration.Variables[0]
        let local = (ILocalSymbol)code.Model.GetDeclaredSymbol(variable)!
        where HoldsTorch(local.Type)
        let uses = code.Nodes.OfType<IdentifierNameSyntax>().Where(name => local.Equals(code.SymbolOf(name), SymbolEqualityComparer.Default))
        select (TextChange[])
        [
            new(TextSpan.FromBounds(statement.SpanStart, variable.SpanStart), "Shared."),
            .. uses.Select(use => Before(use, "Shared.")),
            new(new(code.Text.Length, 0), $"\nstatic partial class Shared {{ public static {local.Type} {local.Name}; }}\n"),
        ];

    TextChange[] InLambda(ExpressionSyntax value) => Replace(value, Pick(
        $"new Func<{Name(value)}>(() => {value})()",
        $"new Func<{Name(value)}, {Name(value)}>(given_ => given_)({value})",
        $"new Lazy<{Name(value)}>(() => {value}).Value"));

    IEnumerable<TextChange[]> MethodGroups() =>
        from call in code.Nodes.OfType<InvocationExpressionSyntax>()
        let method = code.SymbolOf(call) as IMethodSymbol
        where Code.IsTorch(method) && method.Parameters.Length == call.ArgumentList.Arguments.Count
        let types = string.Join(", ", method.Parameters.Select(each => each.Type).Concat(method.ReturnsVoid ? [] : [method.ReturnType]))
        let type = types == "" ? "Action" : $"{(method.ReturnsVoid ? "Action" : "Func")}<{types}>"
        select Replace(call.Expression, $"new {type}({call.Expression})");

    IEnumerable<TextChange[]> DynamicOperands() =>
        from call in code.Nodes.OfType<ExpressionSyntax>()
        where Code.IsTorch(code.SymbolOf(call)) && code.SymbolOf(call) is not IMethodSymbol { IsExtensionMethod: true }
        from operand in call switch
        {
            InvocationExpressionSyntax each => each.ArgumentList.Arguments.Select(argument => argument.Expression).Append((each.Expression as MemberAccessExpressionSyntax)?.Expression),
            BinaryExpressionSyntax each => [each.Left, each.Right],
            MemberAccessExpressionSyntax each when code.SymbolOf(each) is IPropertySymbol => [each.Expression],
            _ => [],
        }
        where operand is not null && IsValue(operand)
        let isUnused = call.Parent is ExpressionStatementSyntax || code.TypeOf(call)?.SpecialType == SpecialType.System_Void || IsWritten(call)
        let bound = call.ToString().Remove(operand.SpanStart - call.SpanStart, operand.Span.Length).Insert(operand.SpanStart - call.SpanStart, $"((dynamic)({operand}))")
        select Replace(call, isUnused ? bound : $"(({Name(call)})({bound}))");

    TextChange[] OnThread(ExpressionStatementSyntax statement) => Replace(statement, Pick(
        $"Elsewhere.Run(() => {statement.Expression});",
        $"Task.Run(() => {{ {statement} }}).GetAwaiter().GetResult();"));

    TextChange[] Awaited(ExpressionSyntax value) => Replace(value, CanAwait(value)
        ? Pick($"(await Later.Give<{Name(value)}>({value}))", $"(await Task.Run<{Name(value)}>(() => {value}))")
        : $"Later.Give<{Name(value)}>({value}).Result");

    TextChange[] AfterAwait(ExpressionStatementSyntax statement) => Replace(statement, $"{{ await Task.Yield(); {statement} }}");

    // The grad mode and dispose scopes belong to a thread, which an await may leave.
    bool CanAwait(SyntaxNode node) => node.Ancestors().Any(each => each is GlobalStatementSyntax) && !node.Ancestors().Any(each =>
        each is UsingStatementSyntax or AnonymousFunctionExpressionSyntax or LocalFunctionStatementSyntax
        || each.ChildNodes().Select(child => (child as GlobalStatementSyntax)?.Statement ?? child).Any(child =>
            child is LocalDeclarationStatementSyntax { UsingKeyword.RawKind: not 0 } held && !Code.Is(code.TypeOf(held.Declaration.Type), "Tensor")));

    IEnumerable<TextChange[]> Logged(ExpressionStatementSyntax statement) =>
        from local in code.Model.LookupSymbols(statement.SpanStart).OfType<ILocalSymbol>().OrderBy(each => each.Name, StringComparer.Ordinal)
        where local.Locations[0].SourceSpan.End < statement.SpanStart
        where Code.Is(local.Type, "Tensor") || Code.Is(local.Type, "Module") || Code.Is(local.Type, "Optimizer")
        select Replace(statement, $"{{ {statement} Logbook.Note({local.Name}); }}");

    IEnumerable<TextChange[]> Evaluations() =>
        from call in code.Nodes.OfType<InvocationExpressionSyntax>()
        where call.Ancestors().Any(each => each is GlobalStatementSyntax)
        let member = call.Expression as MemberAccessExpressionSyntax
        where member?.Name.Identifier.Text is "call" or "forward" && Code.Is(code.TypeOf(member.Expression), "Module")
        let statement = call.FirstAncestorOrSelf<StatementSyntax>()!
        where statement.Parent is BlockSyntax or GlobalStatementSyntax && !call.ToString().Contains("rand")
        select (TextChange[])[Before(statement, $"Evaluation.Run({member.Expression}, () => {call}); ")];

    // A program that uses GPUs gets other ones, and any other is moved to a GPU.
    IEnumerable<TextChange[]> OnOtherDevices()
    {
        var shift = random.Next(1, 4);
        if (!Mentions("cuda|device"))
        {
            return [Placements($"\"cuda:{shift}\"", "On")];
        }
        var named = code.Nodes.OfType<ExpressionSyntax>().Where(each => each.Parent is not MemberAccessExpressionSyntax && code.SymbolOf(each) is IFieldSymbol { Name: "CUDA", Type.Name: "Device" })
            .Select(each => new TextChange(each.Span, $"TorchSharp.torch.device(\"cuda:{shift}\")"));
        var spelled = Regex.Matches(code.Text.ToString(), """(?<="cuda:)\d(?=")""").Select(each => new TextChange(new(each.Index, 1), $"{int.Parse(each.Value) + shift}"));
        TextChange[] changes = [.. named, .. spelled];
        return changes.Length == 0 || Mentions(@"\.cuda\(|cuda:\{|""cuda""|DeviceType") ? [] : [changes];
    }

    IEnumerable<TextChange[]> InDtype(string dtype)
    {
        var read = code.Nodes.OfType<MemberAccessExpressionSyntax>().Where(each => each.Name.ToString() is "item<float>" or "data<float>").Select(each => each.Expression);
        TextChange[] changes = [.. read.Select(each => Before(each, "Placed.Read(")), .. Placements(dtype, "As"), .. read.Select(each => After(each, $", {dtype})"))];
        return Mentions("float64|float16|dtype") ? [] : [changes];
    }

    // Each tensor that is made from nothing, and each outermost module, goes there as soon as it is made.
    TextChange[] Placements(string target, string helper) => [.. code.Nodes.OfType<ExpressionSyntax>().Where(IsCall).SelectMany(made =>
    {
        if (code.SymbolOf(made) is not IMethodSymbol method || !(method.MethodKind == MethodKind.Constructor || (method.IsStatic && Code.IsTorch(method))))
        {
            return [];
        }
        if (method.IsStatic && Code.Is(method.ReturnType, "Tensor") && !method.Parameters.Any(each => each.Type.ToString()!.Contains("Tensor")))
        {
            return [Before(made, $"Placed.{helper}("), After(made, $", {target})")];
        }
        var isOutermost = !made.Ancestors().Any(each => each is ArgumentSyntax || (each is ClassDeclarationSyntax owner && Code.Is(code.Model.GetDeclaredSymbol(owner), "Module")));
        return Code.Is(code.TypeOf(made), "Module") && isOutermost ? (TextChange[])[After(made, $".to({target})")] : [];
    })];

    // What is made of TorchSharp's objects, and the numbers that it is given.
    IEnumerable<ExpressionSyntax> Values() => code.Nodes.OfType<ExpressionSyntax>().Where(each =>
        IsValue(each) && !IsWritten(each) && each.Parent is not ExpressionStatementSyntax
        && (HoldsTorch(code.TypeOf(each)!) || (each.Parent is ArgumentSyntax { Parent.Parent: { } call } && Code.IsTorch(code.SymbolOf(call)))));

    IEnumerable<ExpressionStatementSyntax> Statements() => code.Nodes.OfType<ExpressionStatementSyntax>()
        .Where(statement => statement.DescendantNodes().Any(each => Code.IsTorch(code.SymbolOf(each))));

    // A literal 0 converts to any enum, so it may choose another overload than a variable does.
    bool IsValue(ExpressionSyntax node) =>
        node is not BaseExpressionSyntax && code.Model.GetOperation(node) is { Type: not null, ConstantValue.Value: not 0 }
        && code.TypeOf(node) is { IsAnonymousType: false, TypeKind: not TypeKind.Dynamic, SpecialType: not SpecialType.System_Void };

    static bool IsWritten(ExpressionSyntax node) => node.Parent is AssignmentExpressionSyntax assignment && assignment.Left == node;

    static bool IsCall(ExpressionSyntax node) => node is InvocationExpressionSyntax or ObjectCreationExpressionSyntax;

    static bool HoldsTorch(ITypeSymbol type) => type switch
    {
        { Name: "Task" or "TaskAwaiter" or "Func" or "Lazy" or "Holder" } => false,
        IArrayTypeSymbol array => HoldsTorch(array.ElementType),
        INamedTypeSymbol named => Code.IsTorch(named) || named.TypeArguments.Any(HoldsTorch) || (named.BaseType is { } parent && HoldsTorch(parent)),
        _ => false,
    };

    bool Mentions(string pattern) => Regex.IsMatch(code.Text.ToString(), pattern, RegexOptions.IgnoreCase);

    string Name(ExpressionSyntax value) => code.TypeOf(value)!.ToMinimalDisplayString(code.Model, value.SpanStart);

    string Pick(params string[] forms) => forms[random.Next(forms.Length)];

    static TextChange[] Replace(SyntaxNode node, string text) => [new(node.Span, text)];

    static TextChange Before(SyntaxNode node, string text) => new(new(node.SpanStart, 0), text);

    static TextChange After(SyntaxNode node, string text) => new(new(node.Span.End, 0), text);
}
