using System.Linq.Expressions;
using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Tapping.LateBinding;

namespace SharpCheck.Host.Weaving;

/// <summary>
/// Weaves the places where the framework makes code at run time: for <c>dynamic</c>, from an expression tree, or as a
/// delegate. Each gets a site that holds what the source says, from which the sites of its calls are made once they are known.
/// </summary>
internal sealed class LateBindingWeaver(TapEmitter emitter, List<CallSite> sites)
{
    /// <summary>False if the call is none of these.</summary>
    public bool TryWeave(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        if (DynamicOperation.MadeBy(call) is { } operation)
        {
            Edits.InsertAfter(method, call, Follow(nameof(RuntimeCode.FollowBinder), operation.Name, operation.Operands, origin));
        }
        else if (target is { Name: "Compile", DeclaringType: { Name: nameof(LambdaExpression) or "Expression`1", Namespace: "System.Linq.Expressions" } })
        {
            var options = target.Parameters.Select(each => new VariableDefinition(each.ParameterType)).ToList();
            options.ForEach(method.Body.Variables.Add);
            Edits.InsertBefore(method, call,
            [
                .. options.Select(option => Instruction.Create(OpCodes.Stloc, option)),
                .. Follow(nameof(RuntimeCode.FollowTree), target.Name, [], origin),
                Instruction.Create(OpCodes.Castclass, target.DeclaringType),
                .. options.Select(option => Instruction.Create(OpCodes.Ldloc, option)),
            ]);
        }
        // AsQueryable() compiles its trees in the framework.
        else if (target is { DeclaringType.FullName: "System.Linq.Queryable", Parameters: [.., { ParameterType: { Name: "Expression`1" } tree }] })
        {
            var cast = Instruction.Create(OpCodes.Castclass, Signatures.Close(tree, target));
            Edits.InsertBefore(method, call, [.. Follow(nameof(RuntimeCode.FollowTree), target.Name, [], origin), cast]);
        }
        else if (target is { Name: "CreateDelegate", DeclaringType.FullName: "System.Delegate" or "System.Reflection.MethodInfo" })
        {
            var cast = Instruction.Create(OpCodes.Unbox_Any, Signatures.Close(target.ReturnType, target));
            Edits.InsertAfter(method, call, [.. Follow(nameof(RuntimeCode.FollowDelegate), target.Name, [], origin), cast]);
        }
        else
        {
            return false;
        }
        return true;
    }

    private Instruction[] Follow(string follower, string name, IEnumerable<string> operands, Origin origin)
    {
        var parameters = operands.Select(operand => new SiteParameter(operand, "Object", false, false, null, false));
        sites.Add(new(origin.Position.Line, origin.Position.Column, "dynamic", name, SiteKind.Static, [.. parameters], "Object") { File = origin.File });
        return [Instruction.Create(OpCodes.Ldc_I4, sites.Count - 1), Instruction.Create(OpCodes.Call, emitter.Method(typeof(RuntimeCode), follower))];
    }
}
