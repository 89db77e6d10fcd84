using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Compiling;

namespace SharpCheck.Host.Weaving;

/// <summary>Where a call instruction was written, and how, if that is known.</summary>
internal sealed record Origin(string File, Position Position, SourceCall? Source)
{
    /// <summary>The positions of its <see cref="ConvertedNumbers"/>.</summary>
    public int[] Numbers { get; init; } = [];
}

/// <summary>
/// Pairs call instructions with calls in the source. Symbols only locate statements, so within a statement the
/// calls of one name are paired in order, and only if both sides have equally many.
/// </summary>
internal sealed class SourceMap
{
    private readonly ILookup<(Statement?, string, int), SourceCall> written;
    private readonly bool namesMethods;

    public SourceMap(IEnumerable<MethodDefinition> methods, IEnumerable<SourceCall> calls, bool namesMethods)
    {
        this.namesMethods = namesMethods;
        var statements = methods
            .SelectMany(method => method.DebugInformation.SequencePoints)
            .Where(point => !point.IsHidden)
            .Select(Statement.At)
            .Distinct()
            .OrderBy(statement => statement.Start)
            .ThenByDescending(statement => statement.End)
            .GroupBy(statement => statement.File)
            .ToDictionary(file => file.Key, file => file.ToList());
        written = calls.Where(call => statements.ContainsKey(call.File)).ToLookup(call => (Innermost(statements[call.File], call), call.Name, call.ParameterCount));
    }

    public Dictionary<Instruction, Origin> Locate(MethodDefinition method)
    {
        var points = method.DebugInformation.GetSequencePointMapping();
        var current = points.Values.Where(point => !point.IsHidden).Select(Statement.At).FirstOrDefault() ?? StandIn(method);
        List<(Instruction Instruction, Statement? Statement, string Name, int Count)> calls = [];
        Dictionary<Instruction, Origin> origins = [];
        foreach (var instruction in method.Body.Instructions)
        {
            if (points.TryGetValue(instruction, out var point) && !point.IsHidden)
            {
                current = Statement.At(point);
            }
            if (DynamicOperation.MadeBy(instruction) is { } operation)
            {
                calls.Add((instruction, current, DynamicOperation.Key(operation.Name), operation.Operands.Count));
            }
            else if (instruction.Operand is MethodReference target)
            {
                calls.Add((instruction, current, target.Name, target.Parameters.Count));
            }
            else if (instruction.OpCode.Code is Code.Ldsfld or Code.Stfld)
            {
                origins[instruction] = new(current?.File ?? "", current?.Start ?? default, null);
            }
        }

        foreach (var group in calls.GroupBy(call => (call.Statement, call.Name, call.Count)))
        {
            var candidates = written[group.Key].ToList();
            var paired = candidates.Count == group.Count();
            foreach (var (index, call) in group.Index())
            {
                origins[call.Instruction] = paired
                    ? new(candidates[index].File, candidates[index].Shown, candidates[index])
                    : new(call.Statement?.File ?? "", call.Statement?.Start ?? default, null);
            }
        }
        return origins;
    }

    /// <summary>A program with no symbols has no caller at which its calls could be reported, so each method is a place.</summary>
    private Statement? StandIn(MethodDefinition method) =>
        namesMethods ? new($"{method.Module.Name}!{Signatures.DottedName(method.DeclaringType)}.{method.Name}", new(1, 1), new(1, 1)) : null;

    private static Statement? Innermost(List<Statement> statements, SourceCall call) =>
        statements.FindLast(statement => statement.Start.CompareTo(call.Start) <= 0 && statement.End.CompareTo(call.End) >= 0);

    private sealed record Statement(string File, Position Start, Position End)
    {
        public static Statement At(SequencePoint point) =>
            new(point.Document.Url, new(point.StartLine, point.StartColumn), new(point.EndLine, point.EndColumn));
    }
}
