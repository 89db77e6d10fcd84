using System.Collections;
using System.Diagnostics;
using SharpCheck.Host.Lifetimes;
using TorchSharp;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// A DataLoader's batches and a tensor's elements are pulled by <c>foreach</c> and LINQ, in calls that do not name
/// TorchSharp. Woven code hands the framework a stand-in, whose every step is reported as plumbing.
/// </summary>
public static class Sequences
{
    public static IEnumerable<T>? Watch<T>(IEnumerable<T>? source, string file, int line, int column) =>
        IsWatched(source) ? new Watched<T>(source!, Stacks.MoveTo(file, line, column)) : source;

    /// <summary>For <c>foreach</c> over a <c>dynamic</c>.</summary>
    public static IEnumerable? WatchUntyped(IEnumerable? source, string file, int line, int column) =>
        IsWatched(source) && source!.GetType().GetInterfaces().FirstOrDefault(each => each.Name == "IEnumerable`1") is { } typed
            ? (IEnumerable?)typeof(Sequences).GetMethod(nameof(Watch))!.MakeGenericMethod(typed.GenericTypeArguments).Invoke(null, [source, file, line, column])
            : source;

    /// <summary>For a loader whose <c>GetEnumerator</c> the program has called itself.</summary>
    public static IEnumerator<T> WatchSteps<T>(object loader, IEnumerator<T> steps, string file, int line, int column) =>
        Loaders.IsWatched(loader) && Tap.IsFollowing ? BatchesOf(loader, steps, Stacks.MoveTo(file, line, column)) : steps;

    private static bool IsWatched(object? source) => source is not null && (Elements.IsAccessor(source) || Loaders.IsWatched(source)) && Tap.IsFollowing;

    // A class of the program's may enumerate in a way of its own.
    private static IEnumerator<T> BatchesOf<T>(object loader, IEnumerator<T> steps, Place place) =>
        steps.GetType().Assembly == typeof(torch).Assembly ? new BatchSteps<T>(loader, steps, place) : steps;

    private sealed class Watched<T>(IEnumerable<T> source, Place place) : IEnumerable<T>
    {
        public IEnumerator<T> GetEnumerator() =>
            Elements.IsAccessor(source) ? new ElementSteps<T>(source, place) : BatchesOf(source, source.GetEnumerator(), place);

        IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();
    }

    private sealed class ElementSteps<T>(IEnumerable<T> accessor, Place place) : IEnumerator<T>
    {
        private IEnumerator<T>? steps;
        private long position;

        public T Current { get; private set; } = default!;

        object? IEnumerator.Current => Current;

        [StackTraceHidden]
        public bool MoveNext()
        {
            var call = Tap.IsFollowing ? Plumbing.Open(BuiltInSites.NextElement, place, [accessor, position]) : null;
            bool hasMoved;
            try
            {
                hasMoved = (steps ??= accessor.GetEnumerator()).MoveNext();
                Current = hasMoved ? steps.Current : Current;
            }
            catch (Exception error)
            {
                Plumbing.Threw(error, call);
                throw;
            }
            if (call is not null)
            {
                object? element = hasMoved ? Current : null;
                var isRight = element is null ? Elements.CountOf(accessor) == position : Elements.Holds(accessor, [position], element);
                Plumbing.Close(call, element, null, tells: !isRight);
            }
            position += hasMoved ? 1 : 0;
            return hasMoved;
        }

        public void Reset()
        {
            steps?.Reset();
            position = 0;
        }

        public void Dispose() => steps?.Dispose();
    }

    private sealed class BatchSteps<T>(object loader, IEnumerator<T> steps, Place place) : IEnumerator<T>
    {
        private object epoch = new();

        public T Current => steps.Current;

        object? IEnumerator.Current => Current;

        [StackTraceHidden]
        public bool MoveNext()
        {
            if (!Tap.IsFollowing)
            {
                return steps.MoveNext();
            }
            var draw = new Loaders.Draw();
            var call = Plumbing.Open(BuiltInSites.NextBatch, Stacks.Anchor = place, [loader, epoch, draw]);
            bool hasMoved;
            try
            {
                hasMoved = steps.MoveNext();
            }
            catch (Exception error)
            {
                End(null, error);
                throw;
            }
            End(hasMoved ? draw.Collated : null, null);
            return hasMoved;

            void End(object? size, Exception? error)
            {
                call.Arguments = [loader, epoch, draw.Indices, draw.IsExhausted, error is not null && Stacks.CameThroughProgram(error)];
                Plumbing.Close(call, size, error, tells: true);
            }
        }

        public void Reset()
        {
            steps.Reset();
            epoch = new();
        }

        public void Dispose()
        {
            TensorHooks.Begin(Act.Loader, nameof(Dispose), place.File, place.Line, place.Column);
            steps.Dispose();
            TensorHooks.End();
        }
    }
}
