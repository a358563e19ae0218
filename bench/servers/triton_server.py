"""Become the Triton server that is in PyTriton's wheel, on loopback.

Usage: triton_server.py REPOSITORY [TRITON'S FLAGS...]

PyTriton's own API passes each batch from Triton's Python backend to one more process. Here the
backend runs the model itself: each VERSION/model.onnx gets triton_model.py beside it.
"""

import os
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
TRITON = Path(sysconfig.get_path("purelib")) / "pytriton/tritonserver"
STUB = TRITON / f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub"


def link(path: Path, target: Path) -> None:
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def main(repository: str, *flags: str) -> None:
    for model in Path(repository).glob("*/*/model.onnx"):
        link(model.with_name("model.py"), HERE / "triton_model.py")
        link(model.with_name("session.py"), HERE / "session.py")
    link(TRITON / "backends/python" / STUB.name, STUB)
    command = [
        str(TRITON / "bin/tritonserver"),
        f"--model-repository={repository}",
        f"--backend-directory={TRITON}/backends",
        *(f"--{service}-address=127.0.0.1" for service in ("http", "grpc", "metrics")),
        *flags,
    ]
    # The backend embeds Python, which takes its packages from the first python3 on the path.
    python = {
        "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib",
        "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",
    }
    os.execve(command[0], command, os.environ | python)


if __name__ == "__main__":
    main(*sys.argv[1:])
