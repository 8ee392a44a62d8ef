import os
import threading
from multiprocessing.connection import Connection

import pytest

from deepspeech_pt import InputError
from deepspeech_pt.dataloading.loader import Delivery, Loader


def die_while_sending(request):
    def send_half(self, message):
        self._send(len(message).to_bytes(4) + bytes(message[: len(message) // 2]))
        os._exit(1)

    Connection._send_bytes = send_half
    return Delivery([], [])


@pytest.mark.skipif(os.name == "nt", reason="its pipes carry whole messages")
@pytest.mark.parametrize("processes", [1, 2])
def test_a_process_that_dies_halfway_through_a_batch_causes_no_hang(processes):
    errors = []

    def load():
        with pytest.raises(InputError) as caught, Loader(die_while_sending, processes) as loader:
            list(loader.deliver([None] * 4))
        errors.append(str(caught.value))

    (loading := threading.Thread(target=load, daemon=True)).start()
    loading.join(120)
    assert errors and "A loader process died" in errors[0]
