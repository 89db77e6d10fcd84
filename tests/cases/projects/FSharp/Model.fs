module Model

open TorchSharp
open type TorchSharp.torch
open type TorchSharp.torch.nn

type Block(width: int64) as this =
    inherit Module<Tensor, Tensor>("block")
    let dense = Linear(width, width)
    let norm = LayerNorm(width)
    let drop = Dropout(0.1)
    do this.RegisterComponents()
    override _.forward(input) = input --> dense --> norm --> drop

type Net() as this =
    inherit Module<Tensor, Tensor>("net")
    let layers =
        Sequential(
            ("first", Linear(3L, 4L) :> Module<Tensor, Tensor>),
            ("relu", ReLU() :> Module<Tensor, Tensor>),
            ("block", new Block(4L) :> Module<Tensor, Tensor>),
            ("last", Linear(4L, 1L) :> Module<Tensor, Tensor>))
    do this.RegisterComponents()
    override _.forward(input) = layers.forward input

let inline twice (x: ^T) = x + x
let apply<'T> (f: Tensor -> 'T) (x: Tensor) = f (x.abs ())
