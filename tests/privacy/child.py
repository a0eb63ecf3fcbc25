"""Runs `stealth ARGUMENTS...`, or decrypt-then-embed, and stops so that it can be inspected.

It stops when the model is about to run, which is before later work can overwrite anything that
unlocking left behind, and again when everything is done. Logging is as loud as it can be.
"""

import logging
import os
import signal
import sys

import torch

from stealth_model.encoder.network.backbone import Backbone


def pause():
    sys.stdout.flush()
    os.kill(os.getpid(), signal.SIGSTOP)


def decrypt_then_embed(envelopes, key_file, index_folder):
    from stealth_model.crypto import load_key, read_envelopes
    from stealth_model.crypto.plaintext import decrypt
    from stealth_model.retrieval import Index

    index, key = Index.load(index_folder), load_key(key_file)
    texts = [decrypt(envelope, key) for envelope in read_envelopes(envelopes)]
    index.search(index.space.embed(texts), 1)
    return texts


def main():
    from stealth_model.cli.main import main as stealth

    forward = Backbone.forward

    def pause_then_forward(*args, **kwargs):
        if not torch.is_grad_enabled():  # or else public texts are balancing the model for int8
            pause()
        return forward(*args, **kwargs)

    Backbone.forward = pause_then_forward
    handlers = [logging.StreamHandler(), logging.FileHandler("debug.log")]
    logging.basicConfig(level=logging.DEBUG, handlers=handlers)
    try:
        if sys.argv[1] == "decrypt-then-embed":
            texts = decrypt_then_embed(*sys.argv[2:])
            logging.debug("Embedded %s", texts)  # the usual way in which a string gets out
        else:
            stealth()
    finally:
        pause()


if __name__ == "__main__":
    main()
