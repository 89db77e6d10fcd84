using System.Linq.Expressions;
using Mono.Cecil;
using Mono.Cecil.Cil;

namespace SharpCheck.Host.Weaving;

/// <summary>An operation on <c>dynamic</c>, as the compiler describes it to the binder.</summary>
/// <param name="Name">Of the member, or of the operator. It is empty where the operation has none.</param>
/// <param name="Operands">The name of each, which is empty unless it is a named argument. A call's first one is its receiver or its class.</param>
internal sealed record DynamicOperation(string Name, IReadOnlyList<string> Operands)
{
    /// <summary>Null unless the instruction makes a binder. What it is made from lies between there and the test of whether it has been made.</summary>
    public static DynamicOperation? MadeBy(Instruction call)
    {
        if (call.Operand is not MethodReference { DeclaringType: { Name: "Binder", Namespace: "Microsoft.CSharp.RuntimeBinder" } } factory)
        {
            return null;
        }
        List<Instruction> setUp = [];
        for (var at = call.Previous; at is { OpCode.FlowControl: not (FlowControl.Cond_Branch or FlowControl.Branch) }; at = at.Previous)
        {
            setUp.Insert(0, at);
        }
        var name = (factory.Name, setUp) switch
        {
            ("InvokeMember", [_, { Operand: string member }, ..]) => member,
            ("InvokeConstructor", _) => ".ctor",
            ("BinaryOperation", [_, { Operand: int kind }, ..]) => ((ExpressionType)kind).ToString(),
            _ => "",
        };
        var operands = setUp.Where(each => each.Operand is MethodReference { Name: "Create", DeclaringType.Name: "CSharpArgumentInfo" });
        return new(name, [.. operands.Select(each => each.Previous.Operand as string ?? "")]);
    }

    /// <summary>What it is paired with the source under, apart from the calls that the compiler has bound.</summary>
    public static string Key(string name) => $"dynamic {name}";
}
