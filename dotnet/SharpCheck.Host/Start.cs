namespace SharpCheck.Host;

internal static class Start
{
    /// <summary>With no argument the host is the compiler process. With one, it runs a program under the separate capture.</summary>
    public static void Main(string[] arguments)
    {
        if (arguments is [var request])
        {
            Separate.SeparateProcess.Run(request);
        }
        else
        {
            Serving.CompilerProcess.Run();
        }
    }
}
