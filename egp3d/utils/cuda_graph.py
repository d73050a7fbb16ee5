"""CUDA graph capture. Importing this does not import torch."""

import threading
from collections.abc import Callable

# Held during graph capture and during each training step. Capture puts the process-wide CUDA random generator into
# capture mode, and synchronizes the device; either makes a concurrent step on another thread raise.
CUDA_GRAPH_LOCK = threading.RLock()


def capture_cuda_graph[Result](function: Callable[[], Result]) -> Callable[[], Result]:
    """Record `function` as a CUDA graph, which avoids launching its many small kernels one by one.

    Every replay reads the same input tensors and overwrites the same results. The caller keeps the inputs alive.
    """
    import torch

    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with CUDA_GRAPH_LOCK:
        with torch.cuda.stream(stream):
            function()  # lets the libraries select their kernels first
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = function()

    def replay() -> Result:
        graph.replay()
        return result

    return replay
