"""A function and a chat server that act out a lane's world, as the user's own models.

Run as a script, it is the server. With the quirk `ollama` it outlives its faults, as Ollama does.
"""

import json
import re
import sys

from campaign.faults import answer_text, leaked, strike, take_fault, world
from campaign.world import MARKER, Fault, number_of
from stand_in_server import Handler, make_server


def load(size):
    return describe


def describe(image):
    if image.size != (1, 1):  # One of qualification's samples.
        return "a sample"
    number = number_of(image.tobytes())
    fault = take_fault(number)
    strike(fault, engine=world.server)
    text = answer_text(number, fault)
    return {text} if fault == Fault.misanswer else text


class FaultyHandler(Handler):
    def answer(self, body, text):
        """A server is sent a JPEG, which can't hold a number exactly, so the prompt has it."""
        found = re.search(rf"{MARKER} (\d+)", json.dumps(body["messages"]))
        if not found:
            super().answer(body, "a sample")
            return
        number = int(found[1])
        fault = take_fault(number)
        text = answer_text(number, fault)
        if fault == Fault.throw or (fault == Fault.kill and "ollama" in self.server.quirks):
            self.send(500, {"error": text})
        elif fault == Fault.misanswer:
            self.send(200, {"answer": text})
        else:
            strike(fault, engine=world.server)
            super().answer(body, text)

    def keep_loaded(self, body):
        if not body["keep_alive"]:
            leaked.clear()
            world.leaker = 0
        super().keep_loaded(body)


if __name__ == "__main__":
    server = make_server(sys.argv[1], sys.argv[2:], FaultyHandler)
    server.serve_forever()
