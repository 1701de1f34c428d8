"""A gRPC server and client, by grpcio. Messages are plain bytes.

serve ADDRESS [CERT KEY]
call ADDRESS METHOD [CA]    prints what the call got, as JSON
"""

import json
import queue
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

QUIET_SECONDS = 2.5


def unary(message, context):
    context.set_trailing_metadata([("x-client", dict(context.invocation_metadata())["x-forwarded-for"])])
    return message.upper()


def fail(_message, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such article")


def download(_message, context):
    yield from (b"%d" % number for number in range(3))
    context.abort(grpc.StatusCode.OUT_OF_RANGE, "no more")


def upload(messages, _context):
    return b"%d" % sum(map(len, messages))


def chat(messages, _context):
    yield from (message.upper() for message in messages)


def serve(address, cert=None, key=None):
    server = grpc.server(ThreadPoolExecutor(8))
    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
        "Download": grpc.unary_stream_rpc_method_handler(download),
        "Upload": grpc.stream_unary_rpc_method_handler(upload),
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
        "Quiet": grpc.stream_stream_rpc_method_handler(chat),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Echo", methods)])
    if cert:
        server.add_secure_port(address, grpc.ssl_server_credentials([(Path(key).read_bytes(), Path(cert).read_bytes())]))
    else:
        server.add_insecure_port(address)
    server.start()
    print("serving", flush=True)
    server.wait_for_termination()


def converse(method, pause, got):
    """Sends each message only when the last has been answered."""
    outbox = queue.Queue()
    call = method(iter(outbox.get, None), timeout=30)
    for message in (b"a", b"b"):
        time.sleep(pause)
        outbox.put(message)
        got.append(next(call))
    outbox.put(None)
    got.extend(call)
    return call


def call(address, name, ca=None):
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "localhost")]
    if ca:
        channel = grpc.secure_channel(f"ipv4:{address}", grpc.ssl_channel_credentials(Path(ca).read_bytes()), options)
    else:
        channel = grpc.insecure_channel(f"ipv4:{address}", options)
    path, got = f"/test.Echo/{name}", []
    try:
        if name in ("Chat", "Quiet"):
            done = converse(channel.stream_stream(path), QUIET_SECONDS if name == "Quiet" else 0, got)
        elif name == "Upload":
            reply, done = channel.stream_unary(path).with_call(iter([b"x" * 100_000] * 20), timeout=30)
            got.append(reply)
        else:
            done = channel.unary_stream(path)(b"hi", timeout=30)
            got.extend(done)
    except grpc.RpcError as error:
        done = error
    result = {"code": done.code().name, "details": done.details(), "trailers": dict(done.trailing_metadata() or ())}
    print(json.dumps(result | {"messages": [message.decode() for message in got]}), flush=True)


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
