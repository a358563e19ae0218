"""KServe v2 servers that misbehave as a test tells them to."""

import json
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

METADATA = {
    "name": "mock",
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [1]}],
    "outputs": [{"name": "y", "datatype": "FP32", "shape": [1]}],
}
ANSWER = json.dumps({"outputs": [{"name": "y", "datatype": "FP32", "shape": [1], "data": [7]}]})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def raw(self, *pieces):
        for piece in pieces:
            self.wfile.write(piece.encode())

    def answer(self, body=ANSWER, status=200):
        self.raw(f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n{body}")

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def do_GET(self):
        found = self.server.routes.get(self.path)
        self.answer(json.dumps(found or {"error": "no such route"}), 200 if found else 404)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/infer"):
            return self.do_GET()
        with self.server.lock:
            self.server.seen.append(self)
            number = len(self.server.seen)
        return self.server.act(self, number)


class Mock(ThreadingHTTPServer):
    """`act` gets the handler, and the request's number from 1."""

    request_queue_size = 1024

    def __init__(self, act=lambda handler, _: handler.answer(), **routes):
        super().__init__(("127.0.0.1", 0), Handler)
        self.act, self.seen, self.lock, self.over = act, [], threading.Lock(), threading.Event()
        self.routes = {"/v2/models/mock": METADATA} | {
            f"/v2/models/mock/{name}": value for name, value in routes.items()
        }
        self.line = f"bench -m mock -u 127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.over.set()
        self.shutdown()
        self.socket.close()


class Servicer(service_pb2_grpc.GRPCInferenceServiceServicer):
    """In a stream, every fourth request fails with no id, after the next has been answered."""

    def ModelMetadata(self, request, context):
        return service_pb2.ModelMetadataResponse(**METADATA)

    def ModelInfer(self, request, context):
        outputs = METADATA["outputs"]
        return service_pb2.ModelInferResponse(
            id=request.id, outputs=outputs, raw_output_contents=[bytes(4)]
        )

    def ModelStreamInfer(self, requests, context):
        for number, request in enumerate(requests):
            if number % 4 != 1:
                reply = self.ModelInfer(request, context)
                yield service_pb2.ModelStreamInferResponse(infer_response=reply)
            if number % 4 == 2:
                yield service_pb2.ModelStreamInferResponse(error_message="no luck")


@contextmanager
def grpc_mock(**options):
    options = [(f"grpc.{key}", value) for key, value in options.items()]
    server = grpc.server(ThreadPoolExecutor(4), options=options)
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"bench -m mock -i grpc -u 127.0.0.1:{port}"
    finally:
        server.stop(0).wait()
