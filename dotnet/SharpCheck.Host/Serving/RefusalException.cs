namespace SharpCheck.Host.Serving;

/// <summary>The user's input cannot be used. The message says why, and what to change.</summary>
internal sealed class RefusalException(string message) : Exception(message);
