using System.Collections.ObjectModel;
using System.Linq.Expressions;
using System.Runtime.CompilerServices;

namespace SharpCheck.Host.Tapping.LateBinding;

/// <summary>What woven code calls to have the code that the framework makes at run time woven too.</summary>
public static class RuntimeCode
{
    public static CallSiteBinder FollowBinder(CallSiteBinder binder, int siteId) => new WeavingBinder(binder, siteId);

    /// <summary>A tree with nothing to report stays as it is, since a query provider may read it.</summary>
    public static LambdaExpression? FollowTree(LambdaExpression? tree, int siteId)
    {
        var weaver = new TreeWeaver(siteId, null);
        var woven = (LambdaExpression?)weaver.Visit(tree);
        return weaver.HasWoven ? woven : tree;
    }

    public static Delegate? FollowDelegate(Delegate? made, int siteId)
    {
        if (made is null || Members.Of(made.Method) is null)
        {
            Indirect.ReportIfHidden(made?.Method, Tap.SiteAt(siteId));
            Callbacks.NoteReflected(made);
            return made;
        }
        var (method, signature) = (made.Method, made.GetType().GetMethod("Invoke")!);
        var parameters = signature.GetParameters().Select(each => Expression.Parameter(each.ParameterType)).ToList();
        var wanted = method.GetParameters().Select(each => each.ParameterType).Prepend(method.DeclaringType!).Skip(method.IsStatic ? 1 : 0).ToList();
        // A delegate may hold the receiver, or a static method's first argument.
        List<Expression> given = [.. wanted.Count > parameters.Count ? [Expression.Constant(made.Target)] : Array.Empty<Expression>(), .. parameters];
        var operands = given.Zip(wanted, As).ToList();
        var call = method.IsStatic ? Expression.Call(method, operands) : Expression.Call(operands[0], method, operands[1..]);
        return FollowTree(Expression.Lambda(made.GetType(), As(call, signature.ReturnType), parameters), siteId)!.Compile();

        static Expression As(Expression value, Type type) => value.Type == type || type.IsByRef ? value : Expression.Convert(value, type);
    }

    /// <summary>C#'s own binder chooses the member, and answers with an expression tree that calls it.</summary>
    private sealed class WeavingBinder(CallSiteBinder binder, int siteId) : CallSiteBinder
    {
        public override Expression Bind(object[] args, ReadOnlyCollection<ParameterExpression> parameters, LabelTarget returnLabel) =>
            new TreeWeaver(siteId, args).Visit(binder.Bind(args, parameters, returnLabel));
    }
}
