using System.Linq.Expressions;
using System.Reflection;
using SharpCheck.Host.Weaving;
using static System.Linq.Expressions.Expression;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping.LateBinding;

/// <summary>Does to an expression tree what <see cref="Weaver"/> does to IL.</summary>
/// <param name="siteId">The woven site at which the tree is made.</param>
/// <param name="boundFor">The operands of a dynamic operation. Null for a tree of the program's own.</param>
internal sealed class TreeWeaver(int siteId, object?[]? boundFor) : DynamicExpressionVisitor
{
    private readonly CallSite place = Tap.SiteAt(siteId);

    public bool HasWoven { get; private set; }

    protected override Expression VisitMethodCall(MethodCallExpression node) =>
        Weave(node.Method, node.Object, node.Arguments, node.Update) ?? Anchored(node.Method, base.VisitMethodCall(node));

    protected override Expression VisitNew(NewExpression node)
    {
        var woven = Weave(node.Constructor, null, node.Arguments, (_, arguments) => node.Update(arguments)) ?? Anchored(node.Constructor, base.VisitNew(node));
        if (!Members.IsOwnModule(node.Type))
        {
            return woven;
        }
        HasWoven = true;
        var module = Variable(node.Type);
        var constructed = Constant(LateSites.Of(Members.Constructed(node.Type), place));
        return Block([module], Assign(module, woven), Call(typeof(Tap), nameof(Tap.Constructed), null, module, constructed), module);
    }

    protected override Expression VisitMember(MemberExpression node) =>
        Weave((node.Member as PropertyInfo)?.GetMethod, node.Expression, [], (owner, _) => node.Update(owner)) ?? base.VisitMember(node);

    protected override Expression VisitIndex(IndexExpression node) =>
        Weave(node.Indexer?.GetMethod, node.Object, node.Arguments, (owner, indices) => node.Update(owner!, indices)) ?? base.VisitIndex(node);

    protected override Expression VisitUnary(UnaryExpression node) => node switch
    {
        { NodeType: ExpressionType.Quote } => node,
        { CanReduce: true } => Visit(node.Reduce()),
        // A lifted operator is not called for a null.
        { Method: { } method } when Nullable.GetUnderlyingType(node.Operand.Type) is null =>
            Weave(method, null, [node.Operand], (_, operands) => node.Update(operands[0])) ?? base.VisitUnary(node),
        _ => base.VisitUnary(node),
    };

    protected override Expression VisitBinary(BinaryExpression node) => node switch
    {
        { CanReduce: true } => Visit(node.Reduce()),
        { NodeType: ExpressionType.Assign, Left: MemberExpression { Member: PropertyInfo property } left } =>
            Weave(property.SetMethod, left.Expression, [node.Right], (owner, values) => Assign(left.Update(owner), values[0]))
            ?? Assign(base.VisitMember(left), Visit(node.Right)),
        { NodeType: ExpressionType.Assign, Left: IndexExpression left } =>
            Weave(left.Indexer?.SetMethod, left.Object, [.. left.Arguments, node.Right], (owner, values) => Assign(left.Update(owner!, values[..^1]), values[^1]))
            ?? Assign(base.VisitIndex(left), Visit(node.Right)),
        _ => Weave(node.Method, null, [node.Left, node.Right], (_, operands) => node.Update(operands[0], node.Conversion, operands[1])) ?? base.VisitBinary(node),
    };

    // An initializer takes nothing but a `new`, so it is first spelled out as statements.
    protected override Expression VisitMemberInit(MemberInitExpression node) => Visit(node.Reduce());

    protected override Expression VisitListInit(ListInitExpression node) => Visit(node.Reduce());

    /// <summary>A dynamic object, such as an ExpandoObject, leaves part of the binding to a second operation.</summary>
    protected override Expression VisitDynamic(DynamicExpression node) =>
        MakeDynamic(node.DelegateType, RuntimeCode.FollowBinder(node.Binder, siteId), Visit(node.Arguments));

    private static bool IsConvertedNumber(Expression argument) =>
        argument is UnaryExpression { NodeType: ExpressionType.Convert or ExpressionType.ConvertChecked } conversion && conversion.Type == typeof(Tensor)
        && (conversion.Method is null ? IsConvertedNumber(conversion.Operand) : conversion.Operand.Type is { IsPrimitive: true } or { Name: "Scalar" or "Complex" });

    private static NewArrayExpression Packed(IEnumerable<Expression> values) => NewArrayInit(typeof(object), values.Select(Boxed));

    private static Expression Boxed(Expression value) =>
        value.Type.Name == "ReadOnlySpan`1" ? Call(typeof(Tap), nameof(Tap.CopySpan), value.Type.GenericTypeArguments, value)
        : value.Type.IsByRefLike ? Constant(null)
        : Convert(value, typeof(object));

    /// <summary>What <see cref="ThunkBuilder"/> builds, around the node that <paramref name="remake"/> gives. Null if the call is not reported.</summary>
    private Expression? Weave(MethodBase? method, Expression? receiver, IReadOnlyList<Expression> arguments, Func<Expression?, Expression[], Expression> remake)
    {
        if (Members.Of(method) is not { } member)
        {
            return null;
        }
        HasWoven = true;
        var site = (boundFor is null ? member.Site : AsWritten(member.Site, boundFor)).WithNumbers(at => IsConvertedNumber(arguments[at]));
        List<ParameterExpression> locals = [];
        List<Expression> steps = [];
        var owner = receiver is null ? null : Held(Visit(receiver));
        Expression[] values = [.. arguments.Zip(method!.GetParameters(), Argument)];
        var (packed, call) = (Packed(owner is null ? values : [owner, .. values]), remake(owner, values));

        var listener = member.IsPlumbing ? typeof(Plumbing) : typeof(Tap);
        var frame = Held(Call(listener, nameof(Tap.Before), null, Constant(LateSites.Of(site, place)), packed));
        var error = Variable(typeof(Exception));
        var guarded = TryCatch(call, Catch(error, Block(Call(listener, nameof(Tap.Threw), null, error, frame), Rethrow(call.Type))));
        var result = Held(call.Type == typeof(void) ? Block(guarded, Constant(null)) : guarded);
        // An assignment has a value, which its setter does not return.
        var returned = method is MethodInfo { ReturnType.FullName: "System.Void" } ? Constant(null) : Boxed(result);
        Expression assigned = site.Parameters.Any(each => each.ByRef) ? packed : Constant(null, typeof(object[]));
        return Block(call.Type, locals, [.. steps, Call(listener, nameof(Tap.After), null, frame, returned, assigned), result]);

        Expression Argument(Expression argument, ParameterInfo parameter) =>
            parameter.ParameterType.IsByRef ? argument
            : TapRules.IsPrefetched(parameter.Name, parameter.ParameterType.Name) && !member.IsPlumbing
                ? Held(Call(typeof(Tap), nameof(Tap.Prefetch), parameter.ParameterType.GenericTypeArguments, Visit(argument)))
                : Held(Visit(argument));

        Expression Held(Expression value)
        {
            locals.Add(Variable(value.Type));
            steps.Add(Assign(locals[^1], value));
            return locals[^1];
        }
    }

    /// <summary>The binder fills in defaults as the compiler does, so only the operation's own list tells what was left out.</summary>
    private CallSite AsWritten(CallSite member, object?[] operands)
    {
        if (member.Name != place.Name)
        {
            return member;
        }
        var names = member.Parameters.Select(each => each.Name).ToList();
        var written = place.Parameters.Skip(1).Select((each, at) => each.Name == "" ? Math.Min(at, names.Count - 1) : names.IndexOf(each.Name)).ToList();
        return member with
        {
            Parameters = [.. member.Parameters.Select((each, at) => each with { Omitted = each.Optional && !written.Contains(at) })],
            // Only a literal 0 converts to an enum.
            ZeroIsDtype = operands is [_, .., 0] && place.Parameters[^1].Name == "" && member.Parameters.Where(each => each.Type != "Tensor").ToList() is [{ Type: "ScalarType" }],
        };
    }

    /// <summary>A library's calls are reported at the line that called it.</summary>
    private Expression Anchored(MethodBase? method, Expression call)
    {
        if (method?.DeclaringType?.Assembly is not { } assembly || !(Callbacks.IsWoven(assembly) || Members.IsUnwoven(assembly)))
        {
            return call;
        }
        HasWoven |= Members.IsUnwoven(assembly);
        return Block(Call(typeof(Indirect), nameof(Indirect.Leaves), null, Constant(method, typeof(MethodBase)), Constant(siteId)), call);
    }
}
