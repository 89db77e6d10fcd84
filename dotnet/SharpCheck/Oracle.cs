using SharpCheck.Serving;

namespace SharpCheck;

/// <summary>
/// Runs TorchSharp code on virtual GPUs, and repeats each of its calls in PyTorch. The code runs in a worker process, so
/// the caller needs no libtorch. It gets copies of the values that it captures, and what it changes does not come back.
/// </summary>
public static class Oracle
{
    /// <summary>Returns only if <paramref name="body"/> agrees with PyTorch. A failed assertion in it is thrown here.</summary>
    /// <exception cref="DifferenceException">TorchSharp and PyTorch differ.</exception>
    /// <exception cref="OracleException">The body did not end well, could not be run, or was not checked.</exception>
    public static void Compare(Action body, OracleOptions? options = null) => Run.Body(body, options).Demand();

    /// <summary>
    /// The same for an async body. The work is done, and any exception thrown, before this returns, so a missing
    /// <c>await</c> cannot hide a difference.
    /// </summary>
    /// <inheritdoc cref="Compare(Action, OracleOptions?)"/>
    public static Task Compare(Func<Task> body, OracleOptions? options = null)
    {
        Run.Body(body, options).Demand();
        return Task.CompletedTask;
    }

    /// <summary>
    /// The same for a program: a C# file or a project. A relative path is looked for in the current folder, and then
    /// in the application's folder and those above it.
    /// </summary>
    /// <inheritdoc cref="Compare(Action, OracleOptions?)"/>
    public static void Compare(string path, OracleOptions? options = null) => Run.Program(path, options).Demand();

    /// <summary>Compares, and returns the report whatever its verdict.</summary>
    /// <exception cref="OracleException">There is no Python, an option is wrong, or a captured value cannot be copied.</exception>
    public static Report Inspect(Action body, OracleOptions? options = null) => Run.Body(body, options).Report;

    /// <inheritdoc cref="Inspect(Action, OracleOptions?)"/>
    public static Report Inspect(Func<Task> body, OracleOptions? options = null) => Run.Body(body, options).Report;

    /// <inheritdoc cref="Inspect(Action, OracleOptions?)"/>
    public static Report Inspect(string path, OracleOptions? options = null) => Run.Program(path, options).Report;
}
