# The settings that `plumb tune` chose, for `plumb serve` or a pipe.
model: squares.onnx
runner: ref
threads: 2
instance_num: 1
max_batch_size: 0
batching_delay: 0
