open System
open TorchSharp
open type TorchSharp.torch
open Model

let rec halve (x: Tensor) n = if n = 0 then x.sum () else halve (x * 0.5f.ToScalar()) (n - 1)
let rec ping (x: Tensor) n = if n = 0 then x else pong x (n - 1)
and pong (x: Tensor) n = if n = 0 then x else ping x (n - 1)

let train (net: Net) =
    let optimizer = optim.Adam(net.parameters (), lr = 0.01)
    let schedule = optim.lr_scheduler.LambdaLR(optimizer, Func<Int32, Double>(fun epoch -> Math.Pow(0.9, Convert.ToDouble epoch)))
    for _ in 1 .. 3 do
        use _scope = NewDisposeScope()
        let input = randn ([| 8L; 3L |], device = CUDA)
        net.zero_grad ()
        let loss = nn.functional.mse_loss (net.call input, input.[TensorIndex.Colon, TensorIndex.Slice(0L, 1L)])
        loss.backward ()
        optimizer.step () |> ignore
        schedule.step ()

let evaluate (net: Net) =
    use _guard = no_grad ()
    net.eval ()
    (ones ([| 2L; 3L |], device = CUDA) --> net).requires_grad

[<EntryPoint>]
let main arguments =
    let net = (new Net()).``to`` CUDA
    net.register_forward_hook (fun _ _ (output: Tensor) -> output.tanh ()) |> ignore
    net.apply (fun each -> each.train ()) |> ignore
    train net
    printfn "%b %A" (evaluate net) arguments
    let x = arange (Scalar.op_Implicit 6.0f) |> fun t -> t.reshape (2L, 3L)
    let struct (values, _) = x.max 1L
    printfn "%f" ((halve (twice values) 3).item<float32> ())
    [ x; x.neg () ] |> List.map (apply (fun t -> t.mean ())) |> List.toArray |> fun all -> stack all |> ignore
    seq { for row in 0L .. 1L -> x.[row].exp () } |> Seq.toArray |> fun rows -> cat rows |> ignore
    async { return x.t () } |> Async.RunSynchronously |> ignore
    (task { return x.sqrt () }).Result |> ignore
    x.[0L, 1L] <- tensor 2.0f
    let same (value: 'a) = optim.AdamW(net.parameters ()) // sharpcheck: accept SC2002 -- it's known
    same 1 |> ignore
    optim.AdamW(net.parameters ()) |> ignore
    optim.AdamW(net.parameters (), weight_decay = 0.01) |> ignore
    0
