"""`python -m rowcall.models.engine MODEL [PORT]`: print the URL, then serve on loopback."""

import socket
import sys
from functools import partial
from threading import Thread

import torch
from aiohttp import web

from rowcall.configs.errors import InputError
from rowcall.models.pretrained import load_model

CPU_CACHE_BYTES = 1100 * 2**20
GPU_CACHE_SHARE = 0.2  # of free memory: a trainer may be about to use the same card


def main(name: str, port: str = "0") -> None:
    # transformers would import these for features that serving never uses, which takes seconds.
    sys.modules.update(sklearn=None, scipy=None)  # type: ignore[call-overload]
    from rowcall.models.engine.server import Server

    model, cache_bytes = load_model(name), CPU_CACHE_BYTES
    if torch.cuda.is_available():
        model = model.cuda()
        cache_bytes = int(torch.cuda.mem_get_info()[0] * GPU_CACHE_SHARE)
        torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN plans anew for each shape, and no two passes share one
    server = Server(name, model, cache_bytes)
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=4096)
    serve = partial(web.run_app, sock=listener, backlog=4096, print=None, handle_signals=False)
    Thread(target=serve, args=(server.app(),), kwargs={"handler_cancellation": True}, daemon=True).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    server.scheduler.run_forever()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InputError as error:
        print(error, flush=True)
        sys.exit(2)
