plots: {p: {x_axis: perf_latency_p99, y_axis: perf_throughput}}
perf_output: true
profile_models: {m: {model_config_parameters: {max_batch_size: {start: 1, stop: 20}}}}